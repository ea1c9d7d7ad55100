#include "ps/cache/row_cache.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/floats.h"

namespace tensorkeep::ps {

RowCache::RowCache(CacheBudget& budget, const Parts& parts)
    : budget_(budget),
      parts_(parts),
      stored_(std::make_shared<StoredRows>(budget.disk(), parts.format)),
      staging_(std::make_shared<Staging>(budget.disk(), stored_)) {
  if (parts.ages == nullptr) return;
  parts.ages->Include(
      ages_.emplace([this](int32_t partition, absl::FunctionRef<void(RowAge)> take) {
        VisitCold(spill::Key::StartOf(partition), [&](int64_t id, const float* row) {
          take(AgeOf(id, row));
          return true;
        });
      }));
}

RowCache::~RowCache() {
  budget_.Account(-accounted_rows_, -accounted_free_);
  stored_->Drop();
}

int64_t RowCache::row_bytes() const {
  constexpr size_t kBytesInTheIndex = 16;
  const size_t beside = kBytesInTheIndex + (parts_.ages != nullptr ? sizeof(RowAge) : 0);
  return static_cast<int64_t>((parts_.format.row_floats() * sizeof(float)) + beside);
}

void RowCache::Account() {
  const auto rows = static_cast<int64_t>(cached_rows()) * row_bytes();
  const auto free = static_cast<int64_t>(parts_.slabs.free_rows()) * row_bytes();
  budget_.Account(rows - std::exchange(accounted_rows_, rows),
                  free - std::exchange(accounted_free_, free));
}

RowAge RowCache::AgeOf(int64_t id, const float* row) const {
  return {RowAges::LastPushBefore(row + parts_.format.row_floats()), id};
}

std::vector<int64_t> RowCache::Uncached(std::span<const int64_t> ids,
                                        std::span<RowNumber> rows) const {
  if (std::ranges::count(rows, RowIndex::kAbsent) > 0) parts_.index.Find(ids, rows);
  std::vector<int64_t> absent(ids.size());
  size_t count = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    absent[count] = ids[i];
    count += static_cast<size_t>(rows[i] == RowIndex::kAbsent);
  }
  absent.resize(count);
  return absent;
}

Staging::Fetched RowCache::Prefetch(std::span<const int64_t> ids, bool is_pull,
                                    size_t& room) const {
  std::vector<RowNumber> rows(cold_rows_ > 0 ? ids.size() : 0, RowIndex::kAbsent);
  const std::vector<int64_t> cold = Uncached(ids.first(rows.size()), rows);
  if (is_pull) budget_.CountLookups(ids.size(), cold.size());
  const size_t count = std::min(cold.size(), room / staging_->row_bytes());
  room -= count * staging_->row_bytes();
  return staging_->Fetch(std::span(cold).first(count));
}

RowCache::Located RowCache::Locate(std::span<const int64_t> ids) const {
  std::vector<RowNumber> rows(ids.size(), RowIndex::kAbsent);
  Located located = {std::vector<const float*>(ids.size()), staging_->Fetch(Uncached(ids, rows))};
  located.cold.Await();
  for (size_t i = 0, next = 0; i < ids.size(); ++i) {
    located.rows[i] = rows[i] == RowIndex::kAbsent ? located.cold[next++] : parts_.slabs[rows[i]];
  }
  return located;
}

void RowCache::VisitCold(spill::Key from, StoredRows::Visitor visit) const {
  if (cold_rows_ == 0 || !spilled_[from.partition]) return;
  spill::Disk& disk = budget_.disk();
  disk.AwaitWrites();
  disk.Check(stored_->Scan(from, nullptr, nullptr, [&](int64_t id, const float* row) {
    return parts_.index.FindOne(id) != RowIndex::kAbsent || visit(id, row);
  }));
}

void RowCache::SetUses(RowNumber row, uint8_t uses) {
  if (row >= uses_.size()) uses_.resize(size_t{row} + 1);
  uses_[row] = uses;
}

void RowCache::Admit(std::span<const int64_t> ids, std::span<RowNumber> rows) {
  if (cold_rows_ == 0) return;
  const Staging::Fetched cold = staging_->Take(Uncached(ids, rows));
  cold.Await();
  std::vector<RowIndex::Entry> admitted;
  std::vector<int64_t> diverged;
  std::vector<float> block(parts_.format.block_floats());
  for (size_t i = 0, next = 0; i < ids.size(); ++i) {
    const float* const row = rows[i] == RowIndex::kAbsent ? cold[next++] : nullptr;
    if (row == nullptr) continue;
    rows[i] = parts_.slabs.Allocate();
    CopyFloats(parts_.slabs[rows[i]], row, parts_.format.row_floats());
    parts_.history.Created(rows[i]);
    admitted.push_back({ids[i], rows[i]});
    parts_.format.GetBlock(row, block.data());
    if (!AllFinite(std::as_bytes(std::span(block)))) diverged.push_back(ids[i]);

    const RowNote note = RowNote::After(row, parts_.format);
    const auto missed_halvings = static_cast<uint16_t>(budget_.halvings() - note.halvings);
    SetUses(rows[i], static_cast<uint8_t>(note.uses >> std::min<int>(missed_halvings, 8)));
    changed_rows_ -= static_cast<size_t>(note.freeze == next_freeze_);
    if (!ages_) continue;
    const RowAge age = AgeOf(ids[i], row);
    ages_->Remove(age);
    parts_.ages->Created(age.id, age.last_push);
  }
  parts_.index.Insert(admitted);
  cold_rows_ -= admitted.size();
  // A save checks the disk's old copies too, so these would fail it after the rows were mended.
  if (!diverged.empty()) staging_->Put(std::move(diverged), {});
}

void RowCache::Written(std::span<const RowNumber> rows) {
  for (const RowNumber row : rows) uses_[row] += static_cast<uint8_t>(uses_[row] < UINT8_MAX);
  Account();
}

void RowCache::HalveUses() {
  for (uint8_t& uses : uses_) uses /= 2;
}

void RowCache::Erased(std::vector<int64_t> ids) {
  // Where the disk has nothing, the staging area may still say that the id has no row, as is true.
  std::erase_if(ids, [this](int64_t id) { return !spilled_[checkpoint::PartitionOfRow(id)]; });
  staging_->Put(std::move(ids), {});
  Account();
}

void RowCache::Evict(std::span<const RowIndex::Entry> victims) {
  if (victims.empty()) return;
  const size_t floats = parts_.format.row_floats();
  std::vector<int64_t> ids(victims.size());
  std::vector<float> rows(victims.size() * stored_->floats());
  const auto row_of = [&](size_t i) { return parts_.slabs[victims[i].row]; };
  VisitPrefetched(victims.size(), floats, row_of, [&](size_t i) {
    const auto [id, row] = victims[i];
    const RowNote note = {parts_.history.IsUnsaved(row) ? next_freeze_ : 0, uses_[row],
                          budget_.halvings()};
    float* const copy = &rows[i * stored_->floats()];
    CopyFloats(copy, row_of(i), floats);
    std::memcpy(copy + floats, &note, sizeof(note));
    ids[i] = id;
    parts_.history.BeforeLeaving(id, row);
    parts_.slabs.Free(parts_.index.Erase(id));
  });
  parts_.recent.Clear();
  MakeCold(std::move(ids), std::move(rows));
  Account();
}

void RowCache::LoadCold(std::span<const int64_t> ids, std::span<const float> blocks) {
  const RowNote note = {next_freeze_};
  std::vector<float> rows(ids.size() * stored_->floats());
  for (size_t i = 0; i < ids.size(); ++i) {
    float* const row = &rows[i * stored_->floats()];
    parts_.format.SetBlock(row, &blocks[i * parts_.format.block_floats()]);
    std::memcpy(row + parts_.format.row_floats(), &note, sizeof(note));
  }
  MakeCold({ids.begin(), ids.end()}, std::move(rows));
}

void RowCache::MakeCold(std::vector<int64_t> ids, std::vector<float> rows) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const float* const row = &rows[i * stored_->floats()];
    spilled_.set(checkpoint::PartitionOfRow(ids[i]));
    changed_rows_ += static_cast<size_t>(RowNote::After(row, parts_.format).freeze == next_freeze_);
    if (ages_) ages_->Add(AgeOf(ids[i], row));
  }
  cold_rows_ += ids.size();
  budget_.NoteSpilled();
  staging_->Put(std::move(ids), std::move(rows));
}

void RowCache::StartFrom(BaseTable base) {
  cold_rows_ = static_cast<size_t>(base.rows);
  for (int32_t partition = base.partitions.begin; partition < base.partitions.end; ++partition) {
    spilled_.set(partition);
  }
  budget_.NoteSpilled();
  stored_->StartFrom(std::move(base));
}

void RowCache::Freeze(bool full) {
  ++next_freeze_;
  frozen_changes_ += std::exchange(changed_rows_, 0);
  if (spilled_.none()) return;
  frozen_.emplace(budget_.disk(), stored_, parts_.format, spilled_,
                  full ? std::nullopt : std::optional(saved_));
}

void RowCache::Thaw(bool saved) {
  if (saved) {
    saved_ = {next_freeze_ - 1, frozen_ ? frozen_->mark() : spill::RowFile::Mark()};
    frozen_changes_ = 0;
  }
  frozen_.reset();
}

}  // namespace tensorkeep::ps
