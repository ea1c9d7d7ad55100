#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "checkpoint/blocks/reader.h"
#include "ps/table/row_slabs.h"
#include "spill/disk.h"

namespace tensorkeep::ps {

// Follows a row on disk.
struct RowNote {
  static constexpr size_t kFloats = 2;

  static RowNote After(const float* row, const RowFormat& format) {
    RowNote note;
    std::memcpy(static_cast<void*>(&note), row + format.row_floats(), sizeof(note));
    return note;
  }

  uint32_t freeze = 0;  // The first freeze that has these contents. 0: a checkpoint has them.
  uint16_t uses = 0;
  uint16_t halvings = 0;  // Of the cache's counts, when `uses` was one of them.
};
static_assert(sizeof(RowNote) == RowNote::kFloats * sizeof(float));

// A table in the checkpoint that its shard has started from.
struct BaseTable {
  std::shared_ptr<const checkpoint::CheckpointReader> reader;
  std::shared_ptr<const checkpoint::FileLock> pin;
  std::string name;
  checkpoint::PartitionRange partitions;
  int64_t rows = 0;
  std::function<void()> on_damage;  // Called before the process ends for it.
};

// One table's rows in a spill directory, each with its RowNote.
//
// A table may start as a checkpoint's, which is then copied in, a range of partitions at a time.
// Until its turn, a partition is read from the checkpoint, and its changes lie in a space of their
// own, where an empty value is a deletion. Thread-safe.
class StoredRows : public std::enable_shared_from_this<StoredRows> {
 public:
  // One state of the rows.
  struct View {
    spill::Database::Snapshot snapshot;
    int32_t copied_until = kPartitionCount;
    std::shared_ptr<const BaseTable> base;
  };

  using Visitor = absl::FunctionRef<void(int64_t id, const float* row)>;

  StoredRows(spill::Disk& disk, RowFormat format)
      : disk_(disk), format_(format), space_(disk.NewSpace()), changes_(space_) {}

  size_t floats() const { return format_.row_floats() + RowNote::kFloats; }

  // Before any other call.
  void StartFrom(BaseTable base);
  // Gives the disk's space back. No call may follow.
  void Drop();

  // It has the writes that have ended.
  View TakeView() const;

  // Only as one of the disk's writes. A null row is deleted.
  absl::Status Write(std::span<const int64_t> ids, std::span<const float* const> rows);

  // Calls found(i, row) for each ids[i] that has one. The ids are in their stored order.
  absl::Status Get(std::span<const int64_t> ids,
                   absl::FunctionRef<void(size_t, const float*)> found) const;

  // Visits a partition by ascending id.
  absl::Status Scan(const View& view, int32_t partition, Visitor visit) const;
  // The same, but it may leave out rows from before the time of Database::NewestFile, `after_file`.
  absl::Status ScanWritten(const View& view, int32_t partition, uint64_t after_file,
                           Visitor visit) const;

 private:
  absl::Status ScanBase(const BaseTable& base, int32_t partition, Visitor visit) const;
  absl::Status Copy(const BaseTable& base, const std::stop_token& stop);
  absl::Status FoldChanges(checkpoint::PartitionRange copied);

  spill::Disk& disk_;
  const RowFormat format_;
  spill::Space space_;
  const spill::Space changes_;  // Of the partitions that have yet to be copied.
  std::atomic<bool> dropped_ = false;

  mutable base::Mutex mutex_;
  std::atomic<int32_t> copied_until_ = kPartitionCount;  // Changes under the mutex, in a write.
  std::shared_ptr<const BaseTable> base_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::ps
