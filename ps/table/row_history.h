#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ps/snapshot/freeze_budget.h"
#include "ps/snapshot/frozen_blocks.h"
#include "ps/table/row_bits.h"
#include "ps/table/row_format.h"
#include "ps/table/row_index.h"

namespace tensorkeep::ps {

// Which of a table's rows have changed since it was last frozen; and while it is frozen, the old
// contents of those that the save still needs. Needs the table's lock: BeforeWrite and TakeFrozen
// may each run in parallel with themselves.
class RowHistory {
 public:
  RowHistory(const RowIndex& index, const RowSlabs& slabs, RowFormat format);
  ~RowHistory();

  void Created(RowNumber row);
  void BeforeWrite(std::span<const int64_t> ids, std::span<const RowNumber> rows);
  // Once for a whole batch, on one thread, which is several times faster than atomic bits on many.
  void AfterWrite(std::span<const RowNumber> rows);
  void BeforeDelete(int64_t id, RowNumber row);
  // Not while frozen.
  void Moved(RowNumber from, RowNumber to);

  // How many rows and deletions an incremental save would have. Empty if they are not known.
  std::optional<size_t> CountChanges() const;

  // See TensorStore.
  void Freeze(bool full, FreezeBudget& budget);
  void TakeFrozen(int32_t partition, FrozenBlocks& out);
  bool HasFrozen(int32_t partition) const;
  void Thaw(bool saved);

 private:
  struct Changes {
    RowBits written;
    std::vector<std::vector<int64_t>> deleted;  // By partition. Empty while there are none.
    size_t deleted_count = 0;
  };
  struct Frozen;

  void NoteDeleted(int64_t id);

  const RowIndex& index_;
  const RowSlabs& slabs_;
  const RowFormat format_;
  Changes changes_;
  bool ever_frozen_ = false;  // Until then no checkpoint has a row to delete.
  bool lost_deletions_ = false;
  std::unique_ptr<Frozen> frozen_;
};

}  // namespace tensorkeep::ps
