#include "ps/table/row_ages.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/parallel.h"
#include "checkpoint/blocks/block.h"

namespace tensorkeep::ps {
namespace {

constexpr size_t kVersionFloats = sizeof(Version) / sizeof(float);
constexpr size_t kMostShrinkageBytes = size_t{16} << 10;

}  // namespace

RowAges::RowAges(const Retention& retention, size_t block_bytes, const RowIndex& index,
                 const RowSlabs& slabs)
    : retention_(retention),
      most_shrinkage_(std::max<size_t>(1, kMostShrinkageBytes / block_bytes)),
      index_(index),
      slabs_(slabs),
      sizes_before_(kPartitionCount),
      heaps_(kPartitionCount) {}

void RowAges::NoteSizes() {
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    sizes_before_[partition] = SizeOf(partition);
  }
}

Version RowAges::LastPushBefore(const float* end) {
  Version last_push = 0;
  std::memcpy(&last_push, end - kVersionFloats, sizeof(last_push));
  return last_push;
}

void RowAges::NotePush(float* row, Version version) const {
  std::memcpy(row + slabs_.row_floats() - kVersionFloats, &version, sizeof(version));
}

void RowAges::Created(int64_t id, Version last_push) {
  Heap& heap = heaps_[checkpoint::PartitionOfRow(id)];
  heap.push_back({last_push, id});
  std::push_heap(heap.begin(), heap.end(), std::greater());
}

std::optional<RowAge> RowAges::ColdFloor(int32_t partition) const {
  const std::optional<RowAge> floor = cold_ != nullptr ? cold_->Floor(partition) : std::nullopt;
  return floor && (heaps_[partition].empty() || *floor < heaps_[partition].front()) ? floor
                                                                                    : std::nullopt;
}

bool RowAges::MayBeDue(int32_t partition, size_t rows, Version version) const {
  const Heap& heap = heaps_[partition];
  const std::optional<RowAge> cold = ColdFloor(partition);
  if (heap.empty() && !cold) return false;
  const Version oldest = cold ? cold->last_push : heap.front().last_push;
  if (retention_.evict_after > 0 && oldest <= version - retention_.evict_after) return true;
  const int64_t share = (retention_.max_rows + kPartitionCount - 1 - partition) / kPartitionCount;
  return retention_.max_rows > 0 && static_cast<int64_t>(rows) > share;
}

void RowAges::TakeDueIn(int32_t partition, Version version, std::vector<int64_t>& due) {
  Heap& heap = heaps_[partition];
  size_t rows = SizeOf(partition);
  const size_t usual = std::min(rows, sizes_before_[partition]);
  while (rows + most_shrinkage_ > usual && MayBeDue(partition, rows, version)) {
    if (ColdFloor(partition)) {
      if (const std::optional<int64_t> id = cold_->TakeOldest(partition)) {
        due.push_back(*id);
        --rows;
      }
      continue;
    }
    std::pop_heap(heap.begin(), heap.end(), std::greater());
    RowAge& oldest = heap.back();
    const RowNumber row = index_.FindOne(oldest.id);
    if (row != RowIndex::kAbsent && LastPushOf(row) != oldest.last_push) {
      oldest.last_push = LastPushOf(row);
      std::push_heap(heap.begin(), heap.end(), std::greater());
      continue;
    }
    // An id that was deleted and came back has two entries. Once corrected, they come up together.
    if (row != RowIndex::kAbsent && (due.empty() || due.back() != oldest.id)) {
      due.push_back(oldest.id);
      --rows;
    }
    heap.pop_back();
  }
}

std::vector<int64_t> RowAges::TakeDue(Version version) {
  constexpr size_t kSpareEntries = 16;
  constexpr size_t kPartitionsInARun = 128;
  std::vector<int32_t> partitions;
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    const size_t rows = index_.SizeOf(partition);
    if (Heap& heap = heaps_[partition]; heap.size() > (2 * rows) + kSpareEntries) {
      heap = Heap();
      for (const auto& [id, row] : index_.EntriesOf(partition)) Created(id, LastPushOf(row));
    }
    if (MayBeDue(partition, SizeOf(partition), version)) partitions.push_back(partition);
  }
  std::vector<std::vector<int64_t>> runs(1 + (partitions.size() / kPartitionsInARun));
  base::ParallelFor(partitions.size(), kPartitionsInARun, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      TakeDueIn(partitions[i], version, runs[begin / kPartitionsInARun]);
    }
  });
  std::vector<int64_t> due;
  for (const std::vector<int64_t>& run : runs) due.insert(due.end(), run.begin(), run.end());
  return due;
}

}  // namespace tensorkeep::ps
