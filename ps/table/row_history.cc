#include "ps/table/row_history.h"

#include <algorithm>
#include <utility>

#include "base/mutex.h"
#include "checkpoint/blocks/block.h"
#include "core/floats.h"
#include "ps/table/row_slabs.h"

namespace tensorkeep::ps {
namespace {

struct Copy {
  int64_t id;
  const float* from;
  float* to;
};

// Calls copy(from, to) for each.
template <class CopyRow>
void CopyRows(std::span<const Copy> copies, size_t row_floats, const CopyRow& copy) {
  VisitPrefetched(
      copies.size(), row_floats, [&](size_t i) { return copies[i].from; },
      [&](size_t i) { copy(copies[i].from, copies[i].to); });
}

}  // namespace

// A row that has not been written since the freeze still holds its frozen contents. Any other is in
// `copies` if the save needs it.
struct RowHistory::Frozen {
  Frozen(bool is_full, bool had_lost_deletions, Changes before, FreezeBudget& shared_budget,
         size_t row_floats)
      : full(is_full),
        lost_deletions(had_lost_deletions),
        changes(std::move(before)),
        budget(shared_budget),
        copies(row_floats) {}

  bool Needs(RowNumber row) const { return full || changes.written.Has(row); }
  size_t BytesOf(size_t rows) const {
    return rows * ((copies.row_floats() * sizeof(float)) + sizeof(RowIndex::Entry));
  }

  const bool full;
  const bool lost_deletions;
  const Changes changes;
  FreezeBudget& budget;
  RowSlabs copies;
  PartitionSet used;  // The partitions that had a row or a deletion at the freeze.
  std::vector<std::vector<RowIndex::Entry>> copied;  // By partition. Empty until the first copy.
  std::vector<uint8_t> taken = std::vector<uint8_t>(kPartitionCount);
  // Serializes the parallel tasks' changes to `copies` and `copied`. Their reads need none: a task
  // reads only its own partition, and never beside a write.
  base::Mutex mutex;
};

RowHistory::RowHistory(const RowIndex& index, const RowSlabs& slabs, RowFormat format)
    : index_(index), slabs_(slabs), format_(format) {}

RowHistory::~RowHistory() = default;

void RowHistory::Created(RowNumber row) {
  changes_.written.MakeRoomFor(row);
  changes_.written.Add(row);
}

void RowHistory::BeforeWrite(std::span<const int64_t> ids, std::span<const RowNumber> rows) {
  if (!frozen_) return;
  std::vector<Copy> copies;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!changes_.written.Has(rows[i]) && frozen_->Needs(rows[i]) &&
        frozen_->taken[checkpoint::PartitionOfRow(ids[i])] == 0) {
      copies.push_back({ids[i], slabs_[rows[i]]});
    }
  }
  if (copies.empty()) return;
  {
    const base::MutexLock lock(frozen_->mutex);
    frozen_->copied.resize(kPartitionCount);
    for (Copy& copy : copies) {
      const RowNumber place = frozen_->copies.Allocate();
      frozen_->copied[checkpoint::PartitionOfRow(copy.id)].push_back({copy.id, place});
      copy.to = frozen_->copies[place];
    }
  }
  const size_t floats = slabs_.row_floats();
  CopyRows(copies, floats, [&](const float* from, float* to) { CopyFloats(to, from, floats); });
  frozen_->budget.Copied(frozen_->BytesOf(copies.size()));
}

void RowHistory::AfterWrite(std::span<const RowNumber> rows) {
  if (!ever_frozen_) return;  // Every row has counted as changed since it was created.
  for (const RowNumber row : rows) changes_.written.Add(row);
}

void RowHistory::BeforeDelete(int64_t id, RowNumber row) {
  BeforeLeaving(id, row);
  if (ever_frozen_) NoteDeleted(id);
}

void RowHistory::BeforeLeaving(int64_t id, RowNumber row) {
  BeforeWrite({&id, 1}, {&row, 1});
  changes_.written.Remove(row);
}

bool RowHistory::IsUnsaved(RowNumber row) const {
  return changes_.written.Has(row) || (frozen_ && frozen_->changes.written.Has(row));
}

void RowHistory::Moved(RowNumber from, RowNumber to) {
  changes_.written.Remove(to);
  if (changes_.written.Has(from)) changes_.written.Add(to);
  changes_.written.Remove(from);
}

void RowHistory::NoteDeleted(int64_t id) {
  // This bounds their memory. A table that is all in memory is then smaller to save whole anyway.
  constexpr size_t kAlwaysKept = 1 << 16;
  lost_deletions_ |= changes_.deleted_count > index_.size() + kAlwaysKept;
  if (lost_deletions_) return;
  changes_.deleted.resize(kPartitionCount);
  changes_.deleted[checkpoint::PartitionOfRow(id)].push_back(id);
  ++changes_.deleted_count;
}

std::optional<size_t> RowHistory::CountChanges() const {
  if (lost_deletions_) return std::nullopt;
  return changes_.written.Count() + changes_.deleted_count;
}

void RowHistory::Freeze(bool full, FreezeBudget& budget) {
  Changes changes{changes_.written.Take(), std::exchange(changes_.deleted, {}),
                  std::exchange(changes_.deleted_count, 0)};
  frozen_ = std::make_unique<Frozen>(full, std::exchange(lost_deletions_, false),
                                     std::move(changes), budget, slabs_.row_floats());
  frozen_->used = index_.UsedPartitions();
  const std::vector<std::vector<int64_t>>& deleted = frozen_->changes.deleted;
  for (size_t partition = 0; partition < deleted.size(); ++partition) {
    if (!deleted[partition].empty()) frozen_->used.set(partition);
  }
  ever_frozen_ = true;
}

bool RowHistory::HasFrozen(int32_t partition) const { return frozen_->used[partition]; }

void RowHistory::TakeFrozen(int32_t partition, FrozenBlocks& out) {
  std::vector<RowIndex::Entry> copied;
  if (!frozen_->copied.empty()) copied = std::exchange(frozen_->copied[partition], {});
  std::vector<Copy> sources;
  for (const auto& [id, row] : index_.EntriesOf(partition)) {
    if (frozen_->Needs(row) && !changes_.written.Has(row)) sources.push_back({id, slabs_[row]});
  }
  for (const auto& [id, place] : copied) sources.push_back({id, frozen_->copies[place]});

  const size_t floats = format_.block_floats();
  out.values.resize(std::max(out.values.size(), sources.size() * floats));
  out.entries.clear();
  for (Copy& source : sources) {
    out.entries.push_back({source.id, out.entries.size() * floats, floats});
    source.to = &out.values[out.entries.back().offset];
  }
  CopyRows(sources, slabs_.row_floats(),
           [&](const float* row, float* block) { format_.GetBlock(row, block); });
  if (!frozen_->full && !frozen_->changes.deleted.empty()) {
    for (const int64_t id : frozen_->changes.deleted[partition]) out.entries.push_back({id, 0, 0});
  }

  frozen_->taken[partition] = 1;
  if (copied.empty()) return;
  const base::MutexLock lock(frozen_->mutex);
  for (const RowIndex::Entry& entry : copied) frozen_->copies.Free(entry.row);
  frozen_->budget.Released(frozen_->BytesOf(copied.size()), 0);
}

void RowHistory::Thaw(bool saved) {
  const std::unique_ptr<Frozen> frozen = std::move(frozen_);
  if (saved) return;
  changes_.written.AddAll(frozen->changes.written);
  lost_deletions_ |= frozen->lost_deletions;
  for (const std::vector<int64_t>& ids : frozen->changes.deleted) {
    for (const int64_t id : ids) NoteDeleted(id);
  }
}

}  // namespace tensorkeep::ps
