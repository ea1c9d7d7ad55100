#include "ps/shard.h"

#include "ps/cache/cache_budget.h"

namespace tensorkeep::ps {

Shard::Shard(int32_t id, const ClusterSettings& settings,
             const std::optional<checkpoint::CheckpointStore>& store)
    : model_(id, settings),
      order_(model_),
      saved_(store ? std::make_optional<SavedVersions>(*store, id, settings.shard_count)
                   : std::nullopt),
      versions_(model_, saved_ ? &*saved_ : nullptr, memory_.replies, order_.versions_agree),
      log_(model_, order_),
      rounds_(model_, order_, memory_, saved_ ? &*saved_ : nullptr) {}

ShardStats Shard::Stats() const {
  ShardStats stats = model_.meter().Read();
  stats.version = version();
  stats.memory_budget = memory_.budget.bytes();
  stats.log = log_.Stats();
  if (const CacheBudget* cache = model_.catalog().cache_budget()) stats.spill = cache->Stats();
  if (order_.versions_agree) stats.staleness.reset();
  return stats;
}

void Shard::Stop() {
  model_.Stop();
  rounds_.Abandon();
}

}  // namespace tensorkeep::ps
