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
#include "spill/row_file.h"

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
  std::function<void(const absl::Status&)> on_damage;  // Called before the process ends for it.
};

// One table's rows in a spill directory, each with its RowNote.
//
// A table may start as a checkpoint's, which is then copied in, a range of partitions at a time.
// Until its turn, a partition is read from the checkpoint, under a second file with its changes.
// Thread-safe.
class StoredRows : public std::enable_shared_from_this<StoredRows> {
  // What a table has besides, while it is being copied.
  struct Copying {
    const BaseTable base;
    spill::RowFile changes;
  };

  struct Layout {
    bool IsCopied(int32_t partition) const { return !copying || partition < copied_until; }

    std::shared_ptr<Copying> copying;
    int32_t copied_until = 0;
  };

 public:
  struct Snapshot {
    Layout layout;
    spill::RowFile::Snapshot rows;
    spill::RowFile::Snapshot changes;
  };

  // Returns whether to go on.
  using Visitor = absl::FunctionRef<bool(int64_t id, const float* row)>;

  StoredRows(spill::Disk& disk, RowFormat format)
      : disk_(disk),
        format_(format),
        file_(disk.volume(), floats() * sizeof(float), /*keeps_deletions=*/false) {}

  size_t floats() const { return format_.row_floats() + RowNote::kFloats; }

  // Before any other call.
  void StartFrom(BaseTable base);
  // Gives the copying up.
  void Drop() { dropped_ = true; }

  // These two only as one of the disk's writes. A null row is deleted.
  absl::Status Write(std::span<const int64_t> ids, std::span<const float* const> rows);
  Snapshot TakeSnapshot() const;

  // Calls found(i, row) for each ids[i] that has one. The ids are in the order of their keys.
  absl::Status Get(std::span<const int64_t> ids,
                   absl::FunctionRef<void(size_t, const float*)> found) const;

  // As RowFile::Scan. `since` is the mark of an earlier snapshot's rows.
  absl::Status Scan(spill::Key from, const Snapshot* at, const spill::RowFile::Mark* since,
                    Visitor visit) const;

 private:
  Layout layout() const;
  absl::Status ScanBase(const BaseTable& base, spill::Key from, Visitor visit) const;
  absl::Status Copy(const BaseTable& base, const std::stop_token& stop);
  absl::Status FoldChanges(checkpoint::PartitionRange copied);

  spill::Disk& disk_;
  const RowFormat format_;
  spill::RowFile file_;
  std::atomic<bool> dropped_ = false;

  mutable base::Mutex mutex_;
  Layout layout_ ABSL_GUARDED_BY(mutex_);  // Only one of the disk's writes moves it on.
};

}  // namespace tensorkeep::ps
