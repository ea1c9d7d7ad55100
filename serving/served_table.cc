#include "serving/served_table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/loops.h"
#include "base/parallel.h"
#include "checkpoint/blocks/block.h"
#include "core/floats.h"
#include "core/precision.h"
#include "optimizer/rounding.h"
#include "ps/table/row_slabs.h"

namespace tensorkeep::serving {
namespace {

constexpr size_t kRowsInARun = 1024;
constexpr size_t kFloatsInARun = 1 << 16;

// Null if there is none. The entries ascend.
const ps::RowIndex::Entry* FindEntry(std::span<const ps::RowIndex::Entry> entries, int64_t id) {
  const auto found = std::ranges::lower_bound(entries, id, {}, &ps::RowIndex::Entry::id);
  return found != entries.end() && found->id == id ? &*found : nullptr;
}

}  // namespace

ServedTable::ServedTable(size_t width, Precision storage, ps::BucketPool& pool)
    : width_(width),
      storage_(storage),
      row_bytes_(width * BytesPerValue(storage)),
      index_(pool),
      slabs_(optimizer::WeightFloats(storage, width)),
      other_(kPartitionCount) {}

ServedTable::Difference ServedTable::Compare(int32_t partition, const Rows& rows,
                                             const std::byte* packed, bool whole) const {
  Difference difference;
  std::vector<ps::RowNumber> held(rows.ids.size());
  const base::ReaderLock lock(mutex_);
  index_.Find(rows.ids, held);
  for (size_t i = 0; i < held.size(); ++i) {
    const bool exists = held[i] != ps::RowIndex::kAbsent;
    if (!exists) ++difference.created;
    if (!exists || std::memcmp(slabs_[held[i]], packed + (i * row_bytes_), row_bytes_) != 0) {
      difference.written.push_back(i);
    }
  }
  if (whole) {
    const std::vector<Entry> entries = index_.EntriesOf(partition);
    if (std::ssize(entries) + difference.created == std::ssize(rows.ids)) return difference;
    for (const Entry& entry : entries) {
      if (!std::ranges::binary_search(rows.ids, entry.id)) difference.removed.push_back(entry.id);
    }
    return difference;
  }
  held.resize(rows.deleted.size());
  index_.Find(rows.deleted, held);
  for (size_t i = 0; i < held.size(); ++i) {
    if (held[i] != ps::RowIndex::kAbsent) difference.removed.push_back(rows.deleted[i]);
  }
  return difference;
}

ServedTable::Changes ServedTable::Load(int32_t partition, const Rows& rows, bool whole) {
  std::vector<std::byte> packed(rows.ids.size() * row_bytes_);
  Narrow(storage_, rows.weights, packed.data());
  const auto [written, removed, created] = Compare(partition, rows, packed.data(), whole);
  if (written.empty() && removed.empty()) return {};

  std::vector<Entry> entries;
  entries.reserve(written.size() + removed.size());
  for (const size_t i : written) entries.push_back({rows.ids[i], ps::RowIndex::kAbsent});
  std::vector<float*> targets(written.size());
  {
    const base::WriterLock lock(mutex_);
    for (size_t i = 0; i < entries.size(); ++i) {
      entries[i].row = slabs_.Allocate();
      targets[i] = slabs_[entries[i].row];
    }
    loaded_size_ += created - std::ssize(removed);
    // A new table has no state to keep readable, so its lists need not hold all of it.
    if (revision_ == 0) index_.Insert(std::exchange(entries, {}));
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    std::memcpy(targets[i], &packed[written[i] * row_bytes_], row_bytes_);
  }
  for (const int64_t id : removed) entries.push_back({id, ps::RowIndex::kAbsent});
  if (!removed.empty()) std::ranges::sort(entries, {}, &Entry::id);
  const base::WriterLock lock(mutex_);
  other_[partition] = std::move(entries);
  return {std::ssize(written), std::ssize(removed)};
}

int64_t ServedTable::loaded_size() const {
  const base::ReaderLock lock(mutex_);
  return loaded_size_;
}

ServedTable::Revision ServedTable::Commit() {
  Revision committed = 0;
  {
    const base::WriterLock lock(mutex_);
    committed = ++revision_;
  }
  std::vector<Entry> arriving;
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    const base::WriterLock lock(mutex_);
    arriving.clear();
    for (Entry& entry : other_[partition]) {
      if (entry.row != ps::RowIndex::kAbsent) arriving.push_back(entry);
      entry.row = index_.Erase(entry.id);
    }
    index_.Insert(arriving);
    swapped_ = partition + 1;
  }
  return committed;
}

void ServedTable::DropOther() {
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    const base::WriterLock lock(mutex_);
    for (const Entry& entry : std::exchange(other_[partition], {})) {
      if (entry.row != ps::RowIndex::kAbsent) slabs_.Free(entry.row);
    }
  }
  const base::WriterLock lock(mutex_);
  swapped_ = 0;
  loaded_size_ = static_cast<int64_t>(index_.size());
}

std::span<const ps::RowIndex::Entry> ServedTable::Overrides(Revision revision,
                                                            int32_t partition) const {
  if (revision == revision_ || partition >= swapped_) return {};
  return other_[partition];
}

void ServedTable::FindRows(Revision revision, std::span<const int64_t> ids,
                           std::span<const float*> rows) const {
  std::array<ps::RowNumber, kRowsInARun> numbers;
  const base::ReaderLock lock(mutex_);
  index_.Find(ids, std::span(numbers).first(ids.size()));
  if (revision != revision_) {
    for (size_t i = 0; i < ids.size(); ++i) {
      const Entry* earlier =
          FindEntry(Overrides(revision, checkpoint::PartitionOfRow(ids[i])), ids[i]);
      if (earlier != nullptr) numbers[i] = earlier->row;
    }
  }
  for (size_t i = 0; i < ids.size(); ++i) {
    rows[i] = numbers[i] != ps::RowIndex::kAbsent ? slabs_[numbers[i]] : nullptr;
  }
}

void ServedTable::Read(Revision revision, std::span<const int64_t> ids,
                       const Initializer& initializer, std::span<float> out) const {
  const size_t grain = std::clamp<size_t>(kFloatsInARun / width_, 1, kRowsInARun);
  base::ParallelFor(ids.size(), grain, [&](size_t begin, size_t end) {
    std::array<const float*, kRowsInARun> room;
    const std::span<const float*> rows = std::span(room).first(end - begin);
    FindRows(revision, ids.subspan(begin, rows.size()), rows);
    float* const run = &out[begin * width_];
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] == nullptr) initializer.Fill(ids[begin + i], {run + (i * width_), width_});
    }
    CopyWeights(rows, run);
  });
}

void ServedTable::CopyWeights(std::span<const float* const> rows, float* out) const {
  if (storage_ != Precision::kFloat32) {
    return optimizer::kernels::WidenRows(storage_, width_,
                                         optimizer::WeightFloats(storage_, width_), rows, out);
  }
  base::WithConstantWidth(width_, [rows, out](auto width) {
    const auto row_of = [&](size_t i) { return rows[i]; };
    ps::VisitPrefetched(rows.size(), width, row_of, [&](size_t i) {
      if (rows[i] != nullptr) CopyFloats(out + (i * width), rows[i], width);
    });
  });
}

std::vector<ps::RowIndex::Entry> ServedTable::EntriesOf(Revision revision,
                                                        int32_t partition) const {
  std::vector<Entry> entries = index_.EntriesOf(partition);
  const std::span<const Entry> overrides = Overrides(revision, partition);
  if (overrides.empty()) return entries;
  std::erase_if(entries, [&](const Entry& entry) { return FindEntry(overrides, entry.id); });
  std::ranges::copy_if(overrides, std::back_inserter(entries),
                       [](const Entry& entry) { return entry.row != ps::RowIndex::kAbsent; });
  return entries;
}

std::vector<int64_t> ServedTable::IdsOf(Revision revision, int32_t partition) const {
  std::vector<int64_t> ids;
  const base::ReaderLock lock(mutex_);
  for (const Entry& entry : EntriesOf(revision, partition)) ids.push_back(entry.id);
  return ids;
}

void ServedTable::ReadPartition(Revision revision, int32_t partition, search::Rows& rows) const {
  rows.ids.clear();
  std::vector<const float*> sources;
  {
    const base::ReaderLock lock(mutex_);
    for (const auto& [id, row] : EntriesOf(revision, partition)) {
      rows.ids.push_back(id);
      sources.push_back(slabs_[row]);
    }
  }
  if (rows.in_place && storage_ == Precision::kFloat32) {
    rows.in_place(rows.ids, sources);
    rows.ids.clear();
    sources.clear();
  }
  rows.weights.resize(sources.size() * width_);
  CopyWeights(sources, rows.weights.data());
}

}  // namespace tensorkeep::serving
