#include "ps/table/row_snapshot.h"

#include <algorithm>
#include <utility>

#include "checkpoint/blocks/block.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {

RowSnapshot::RowSnapshot(const Table& table) : table_(table) { table.snapshots().Add(*this); }

RowSnapshot::~RowSnapshot() { table_.snapshots().Remove(*this); }

void RowSnapshot::Keep(std::span<const int64_t> ids) {
  std::vector<int64_t> first_changes;
  std::ranges::copy_if(ids, std::back_inserter(first_changes), [&](int64_t id) {
    Partition& partition = partitions_[checkpoint::PartitionOfRow(id)];
    return !partition.taken && partition.changed.insert(id).second;
  });
  const std::vector<int64_t> existing = table_.Existing(first_changes);
  const size_t width = table_.layout().width();
  std::vector<float> blocks;
  table_.ReadBlocks(existing, blocks);
  for (size_t i = 0; i < existing.size(); ++i) {
    search::Rows& before = partitions_[checkpoint::PartitionOfRow(existing[i])].before;
    const float* const weights = &blocks[i * table_.block_floats()];
    before.ids.push_back(existing[i]);
    before.weights.insert(before.weights.end(), weights, weights + width);
  }
}

void RowSnapshot::Keep(int64_t id, std::span<const float> weights) {
  Partition& partition = partitions_[checkpoint::PartitionOfRow(id)];
  if (!partition.changed.insert(id).second || weights.empty()) return;
  partition.before.ids.push_back(id);
  partition.before.weights.insert(partition.before.weights.end(), weights.begin(), weights.end());
}

void RowSnapshot::Take(int32_t partition, search::Rows& rows) {
  const Partition kept = std::exchange(partitions_[partition], {.taken = true});
  table_.ReadPartition(partition, kept.changed, rows);
  rows.ids.insert(rows.ids.end(), kept.before.ids.begin(), kept.before.ids.end());
  rows.weights.insert(rows.weights.end(), kept.before.weights.begin(), kept.before.weights.end());
}

void RowSnapshots::Add(RowSnapshot& snapshot) {
  const base::MutexLock lock(mutex_);
  open_.push_back(&snapshot);
}

void RowSnapshots::Remove(RowSnapshot& snapshot) {
  const base::MutexLock lock(mutex_);
  std::erase(open_, &snapshot);
}

void RowSnapshots::Keep(std::span<const int64_t> ids) {
  const base::MutexLock lock(mutex_);
  for (RowSnapshot* snapshot : open_) snapshot->Keep(ids);
}

}  // namespace tensorkeep::ps
