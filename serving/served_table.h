#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "core/initializer.h"
#include "ps/table/row_index.h"
#include "ps/table/row_slabs.h"
#include "search/search.h"
#include "tensorkeep/precision.h"

namespace tensorkeep::serving {

// A table's weights in up to two states, which share the rows that are the same in both. The index
// names one state's rows, and a sorted list for each partition names the other's where they differ:
//
//   Load       fills the lists with the next state, which nobody reads yet.
//   Commit     swaps them with the index, which leaves the previous state in the lists.
//   DropOther  frees what the lists have, so that the next state can be loaded.
//
// A row is never overwritten. Reads run beside all of these, and wait for one partition at most.
class ServedTable {
 public:
  // Counts the commits. The newest can be read, and the one before it until DropOther.
  using Revision = uint64_t;

  // Row numbers are 32 bits, for both states together.
  static constexpr int64_t kMaxRows = (int64_t{1} << 31) - 1;

  // Of one partition. Ids ascend.
  struct Rows {
    std::vector<int64_t> ids;
    std::vector<float> weights;
    std::vector<int64_t> deleted;
  };

  struct Changes {
    int64_t written = 0;
    int64_t removed = 0;
  };

  // `pool` must outlive the table.
  ServedTable(size_t width, Precision storage, ps::BucketPool& pool);

  // Keeps those of the rows that differ from the newest state's. If they are the `whole` partition,
  // its other rows are removed. Call it once for a partition; several may be loaded in parallel.
  Changes Load(int32_t partition, const Rows& rows, bool whole);
  int64_t loaded_size() const;
  Revision Commit();
  // Nobody may be reading the state before the newest. If the table has had no commit, drop the
  // table instead.
  void DropOther();

  // An id that has no row gets its first value.
  void Read(Revision revision, std::span<const int64_t> ids, const Initializer& initializer,
            std::span<float> out) const;
  // In no particular order.
  std::vector<int64_t> IdsOf(Revision revision, int32_t partition) const;
  void ReadPartition(Revision revision, int32_t partition, search::Rows& rows) const;

 private:
  using Entry = ps::RowIndex::Entry;

  struct Difference {
    std::vector<size_t> written;  // Places among the rows given.
    std::vector<int64_t> removed;
    int64_t created = 0;
  };

  Difference Compare(int32_t partition, const Rows& rows, const std::byte* packed,
                     bool whole) const;
  void FindRows(Revision revision, std::span<const int64_t> ids,
                std::span<const float*> rows) const;
  std::vector<Entry> EntriesOf(Revision revision, int32_t partition) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  // Skips null rows.
  void CopyWeights(std::span<const float* const> rows, float* out) const;
  // Where a state differs from the index.
  std::span<const Entry> Overrides(Revision revision, int32_t partition) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const size_t width_;
  const Precision storage_;
  const size_t row_bytes_;

  mutable base::SharedMutex mutex_;  // What is in a row needs no lock.
  ps::RowIndex index_ ABSL_GUARDED_BY(mutex_);
  ps::RowSlabs slabs_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::vector<Entry>> other_
      ABSL_GUARDED_BY(mutex_);  // By partition. kAbsent: that state has no such row.
  int32_t swapped_ ABSL_GUARDED_BY(mutex_) =
      0;  // Below this partition `other_` is the previous state.
  Revision revision_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t loaded_size_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorkeep::serving
