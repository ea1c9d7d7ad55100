#include "ps/model/meter.h"

#include <algorithm>

#include "ps/table/dense_tensor.h"

namespace tensorkeep::ps {
namespace {

constexpr std::memory_order kRelaxed = std::memory_order_relaxed;

// Reads only what is constant in `tensor`.
uint64_t MemoryOfBlocks(const LocalTensor& tensor, uint64_t blocks) {
  if (tensor.spec().is_table() || blocks == 0) return blocks * tensor.block_memory();
  const BlockLayout& layout = tensor.layout();
  const int64_t last = dynamic_cast<const DenseTensor&>(tensor).slices().back();
  return ((blocks - 1) * tensor.block_memory()) +
         (tensor.block_memory() * layout.WidthOf(last) / layout.width());
}

}  // namespace

void ShardMeter::CountPush(const ModelUpdate& update) {
  uint64_t rows = 0;
  for (const auto& [name, part] : update) {
    if (!part.tensor->spec().is_table()) continue;
    part.ForEachBatch([&](const BlockBatch& batch) { rows += batch.ids.size(); });
  }
  pushes_.fetch_add(1, kRelaxed);
  rows_pushed_.fetch_add(rows, kRelaxed);
}

void ShardMeter::CountRepeat() { repeats_.fetch_add(1, kRelaxed); }

void ShardMeter::CountPull(uint64_t rows) { rows_pulled_.fetch_add(rows, kRelaxed); }

void ShardMeter::CountStaleness(int64_t versions) {
  const auto& bounds = ShardStats::Staleness::kBounds;
  staleness_[std::ranges::lower_bound(bounds, versions) - bounds.begin()].fetch_add(1, kRelaxed);
  staleness_sum_.fetch_add(versions, kRelaxed);
}

void ShardMeter::ResetCounts() {
  pushes_ = repeats_ = rows_pulled_ = rows_pushed_ = staleness_sum_ = 0;
  for (Count& count : staleness_) count = 0;
}

void ShardMeter::Measure(const LocalTensor& tensor) {
  const base::MutexLock lock(mutex_);
  blocks_[&tensor] = {tensor.block_count(), tensor.blocks_in_memory()};
}

void ShardMeter::Forget(const LocalTensor& tensor) {
  const base::MutexLock lock(mutex_);
  blocks_.erase(&tensor);
}

ShardStats ShardMeter::Read() const {
  ShardStats::Staleness staleness = {.sum = staleness_sum_};
  std::ranges::copy(staleness_, staleness.counts.begin());
  ShardStats stats = {.pushes_applied = pushes_,
                      .repeats_dropped = repeats_,
                      .rows_pulled = rows_pulled_,
                      .rows_pushed = rows_pushed_,
                      .staleness = staleness};

  {
    const base::MutexLock lock(mutex_);
    stats.tensors.reserve(blocks_.size());
    for (const auto& [tensor, blocks] : blocks_) {
      const TensorSpec& spec = tensor->spec();
      stats.tensors.push_back({spec.name, spec.is_table(), blocks.all,
                               MemoryOfBlocks(*tensor, blocks.in_memory),
                               blocks.all - blocks.in_memory});
    }
  }
  std::ranges::sort(stats.tensors, {}, &ShardStats::Tensor::name);
  return stats;
}

}  // namespace tensorkeep::ps
