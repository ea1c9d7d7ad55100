#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ps/table/freeze_budget.h"
#include "ps/table/local_tensor.h"
#include "ps/table/row_index.h"
#include "ps/table/row_slabs.h"

namespace tensorkeep::ps {

// A set of row numbers, small enough to stay in the cache.
class RowBits {
 public:
  bool Has(RowNumber row) const {
    return row / 64 < words_.size() && (words_[row / 64] & Bit(row)) != 0;
  }

  // Room for it must have been made.
  void Add(RowNumber row) { words_[row / 64] |= Bit(row); }

  void Remove(RowNumber row) { words_[row / 64] &= ~Bit(row); }

  void MakeRoomFor(RowNumber row) {
    if (row / 64 >= words_.size()) words_.resize((row / 64) + 1);
  }

  // `other` has no more room than this.
  void AddAll(const RowBits& other) {
    for (size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }

  // Returns the members, and keeps the room.
  RowBits Take() {
    RowBits taken;
    taken.words_.resize(words_.size());
    taken.words_.swap(words_);
    return taken;
  }

  size_t Count() const {
    size_t count = 0;
    for (const uint64_t word : words_) count += std::popcount(word);
    return count;
  }

 private:
  static uint64_t Bit(RowNumber row) { return uint64_t{1} << (row % 64); }

  std::vector<uint64_t> words_;
};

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
  // The row goes from memory, and not from the table.
  void BeforeLeaving(int64_t id, RowNumber row);
  // Whether the last finished save may lack what the row holds.
  bool IsUnsaved(RowNumber row) const;
  bool is_frozen() const { return frozen_ != nullptr; }
  // Not while frozen.
  void Moved(RowNumber from, RowNumber to);

  // How many rows and deletions an incremental save would have. Empty if they are not known.
  std::optional<size_t> CountChanges() const;

  // These implement LocalTensor's methods of the same names.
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
