#pragma once

#include <absl/container/flat_hash_map.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "ps/cache/stored_rows.h"
#include "spill/disk.h"

namespace tensorkeep::ps {

// One table's rows on their way from or to the disk. Reading them changes nothing in the table, so
// a reader needs no more than its shared lock, and no scan displaces a cached row.
//
// Ask only for an id that is not in the table's memory, and Put each id that leaves it. Then an
// entry here is always the id's latest state, and without one the disk's is. Thread-safe.
class Staging : public std::enable_shared_from_this<Staging> {
  struct Batch;

 public:
  // Rows that have been asked for, and stay for as long as this does.
  class Fetched {
   public:
    void Await() const;
    // After Await(). The row with its RowNote, or null if the id has none.
    const float* operator[](size_t i) const { return *places_[i]; }

   private:
    friend class Staging;

    spill::Disk* disk_ = nullptr;
    std::vector<std::shared_ptr<const Batch>> batches_;
    std::vector<const float* const*> places_;
  };

  Staging(spill::Disk& disk, std::shared_ptr<StoredRows> stored)
      : disk_(disk), stored_(std::move(stored)) {}

  // What it takes to keep a row here.
  size_t row_bytes() const { return kBytesOfAnEntry + (stored_->floats() * sizeof(float)); }

  // Starts the reads that it takes, and waits for none. Ids may repeat.
  Fetched Fetch(std::span<const int64_t> ids) { return Find(ids, /*leaves=*/false); }
  // As Fetch, for distinct ids that go into the table's memory, and so need no room here.
  Fetched Take(std::span<const int64_t> ids) { return Find(ids, /*leaves=*/true); }

  // Queues the write of distinct ids. `rows` has each one's in turn, or is empty to delete them.
  void Put(std::vector<int64_t> ids, std::vector<float> rows);

 private:
  static constexpr size_t kBytesOfAnEntry = 64;

  // It lasts for as long as an entry or a Fetched has one of its rows.
  struct Batch {
    bool is_on_disk = true;  // If not, its entries stay until it has been written.
    std::vector<int64_t> ids;
    std::vector<const float*> rows;  // By id. They point into `runs`.
    std::vector<std::vector<float>> runs;
    std::atomic<size_t> unread_runs = 0;
  };

  struct Entry {
    std::shared_ptr<const Batch> batch;
    const float* const* place;
  };

  Fetched Find(std::span<const int64_t> ids, bool leaves);
  void StartReading(const std::shared_ptr<Batch>& batch, bool stays);
  absl::Status ReadRun(Batch& batch, size_t run, std::span<const uint32_t> places);
  // The batch's entries may now go.
  void Settle(const std::shared_ptr<const Batch>& batch);
  void Forget(const Batch& batch);

  spill::Disk& disk_;
  const std::shared_ptr<StoredRows> stored_;

  base::Mutex mutex_;
  absl::flat_hash_map<int64_t, Entry> entries_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::ps
