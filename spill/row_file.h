#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "spill/page_file.h"
#include "spill/record_log.h"
#include "spill/sorted_run.h"

namespace tensorkeep::spill {

// Values of one size by id, on disk, each one read away (docs/design/spill.md).
//
// The keys are cut into stripes of a few MiB. A stripe is a sorted run, and a log of what has
// been written since. Before that is much over half as long, the two are merged. Thread-safe, with
// one Write at a time.
class RowFile {
  struct Stripe;
  // By first key. Each reaches to the next.
  using Stripes = std::map<Key, std::shared_ptr<Stripe>>;

 public:
  // How long each log was at some time, by its number.
  using Mark = absl::flat_hash_map<uint64_t, uint32_t>;

  // The contents at one time. It keeps their space on disk.
  class Snapshot {
   public:
    const Mark& mark() const { return mark_; }
    // Gives up a partition, once. It may run beside that call, or a scan, for another.
    void Release(int32_t partition) const;

   private:
    friend class RowFile;

    struct Kept {
      std::shared_ptr<const Stripe> stripe;
      std::atomic<int32_t> partitions = 0;  // That it has a part of, and that are not released.
    };

    mutable std::map<Key, Kept> stripes_;
    Mark mark_;
  };

  // Fills keys that have never been written, and that lie after all that have.
  class Loader {
   public:
    // It makes stripes of about `stripe_records`.
    Loader(RowFile& file, Key begin, size_t stripe_records);
    Loader(RowFile& file, Key begin) : Loader(file, begin, file.stripe_records()) {}

    // Keys ascend.
    absl::Status Add(Key key, const void* value);
    // From then on the file has them.
    absl::Status Finish(Key end);

   private:
    RowFile& file_;
    const size_t stripe_records_;
    Stripes stripes_;
  };

  // A value is null for a deletion, is not aligned, and is good only during the call. Returns
  // whether to go on.
  using Visitor = absl::FunctionRef<bool(int64_t id, const char* value)>;

  // Unless it `keeps_deletions`, it gives none of them back.
  RowFile(Volume& volume, size_t value_bytes, bool keeps_deletions);

  // A null value deletes its id.
  absl::Status Write(std::span<const int64_t> ids, std::span<const void* const> values);

  // Calls found(i, value) for each ids[i] that it has. It is quickest for ids in the order of their
  // keys.
  absl::Status Get(std::span<const int64_t> ids,
                   absl::FunctionRef<void(size_t, const char*)> found) const;

  Snapshot TakeSnapshot() const;

  // Visits the rest of a partition by ascending id. Without `at` it has the present contents. With
  // `since` it may leave out what was written before then.
  absl::Status Scan(Key from, const Snapshot* at, const Mark* since, Visitor visit) const;

 private:
  struct Stripe {
    explicit Stripe(const std::shared_ptr<PageFile>& file) : sorted(file), log(file) {}

    SortedRun sorted;
    RecordLog log;  // Guarded by the RowFile's mutex.
  };

  // Which of a stripe's records a scan takes.
  struct Selection {
    int32_t begin = 0;  // Partitions.
    int32_t end = 0;
    uint32_t first_logged = 0;
    uint32_t end_logged = UINT32_MAX;
    bool has_sorted = true;
  };

  struct Lookup;

  size_t stripe_records() const;
  bool IsDueToMerge(const Stripe& stripe) const;
  absl::Status Merge(Key begin);
  // The stripe that has the key, and where it ends.
  std::pair<std::shared_ptr<const Stripe>, Key> Find(Key key, const Snapshot* at) const;
  absl::StatusOr<std::vector<char>> ReadLogged(const Stripe& stripe, const Selection& wanted) const;
  absl::Status Visit(const Stripe& stripe, const Selection& wanted,
                     absl::FunctionRef<absl::Status(Key, Record)> visit) const;
  // Returns the lookups that need a page.
  std::vector<Lookup> Plan(std::vector<Lookup> lookups,
                           absl::FunctionRef<void(size_t, Record)> found) const;

  const std::shared_ptr<PageFile> pages_;
  const bool keeps_deletions_;

  mutable base::SharedMutex mutex_;
  Stripes stripes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::spill
