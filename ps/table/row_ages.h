#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ps/cache/cold_ages.h"
#include "ps/table/row_index.h"
#include "tensorkeep/retention.h"
#include "tensorkeep/version.h"

namespace tensorkeep::ps {

// Finds the rows that a table evicts. A row ends with the version that last pushed it.
//
// Each partition has a heap with an entry for each row. A push only updates the row, and its entry
// is corrected if it ever comes to the top. So the heaps decide nothing that the rows do not, and
// are not saved. Needs the table's lock.
class RowAges {
 public:
  RowAges(const Retention& retention, size_t block_bytes, const RowIndex& index,
          const RowSlabs& slabs);

  // Reads the version that is stored just before `end`, the end of a row.
  static Version LastPushBefore(const float* end);
  // May run in parallel on different rows.
  void NotePush(float* row, Version version) const;

  // The table also has these rows, which are not in its index.
  void Include(ColdAges& cold) { cold_ = &cold; }

  void Created(int64_t id, Version last_push);

  // Call it before each update.
  void NoteSizes();

  // The rows that go at `version`. The caller removes them all. A backlog goes over several
  // versions, as rows may have to be copied first, for a save or for the previous version.
  std::vector<int64_t> TakeDue(Version version);

 private:
  using Heap = std::vector<RowAge>;

  size_t SizeOf(int32_t partition) const {
    return index_.SizeOf(partition) + (cold_ != nullptr ? cold_->SizeOf(partition) : 0);
  }
  // The floor of the cold rows, if one of them may be older than any other.
  std::optional<RowAge> ColdFloor(int32_t partition) const;
  bool MayBeDue(int32_t partition, size_t rows, Version version) const;
  void TakeDueIn(int32_t partition, Version version, std::vector<int64_t>& due);
  Version LastPushOf(RowNumber row) const {
    return LastPushBefore(slabs_[row] + slabs_.row_floats());
  }

  const Retention retention_;
  const size_t most_shrinkage_;  // Of a partition in one version, in rows.
  const RowIndex& index_;
  const RowSlabs& slabs_;
  ColdAges* cold_ = nullptr;
  std::vector<size_t> sizes_before_;  // By partition.
  std::vector<Heap> heaps_;           // By partition. They may still have entries of deleted rows.
};

}  // namespace tensorkeep::ps
