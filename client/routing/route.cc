#include "client/routing/route.h"

#include <numeric>

#include "base/parallel.h"
#include "core/placement.h"

namespace tensorkeep::client {

Route::Route(std::span<const int64_t> batch, int32_t shard_count)
    : repeats_(FindRepeats(batch)),
      shard_starts_(shard_count + 1),
      ids_(std::make_unique_for_overwrite<int64_t[]>(batch.size() - repeats_.size())),
      first_seen_(FirstAppearances(batch.size(), repeats_)),
      routed_at_(std::make_unique_for_overwrite<uint32_t[]>(batch.size())) {
  const size_t count = batch.size() - repeats_.size();
  if (shard_count == 1) {
    shard_starts_[1] = count;
  } else {
    // A counting sort. Between its passes, `routed_at_` holds shard numbers.
    const std::vector<uint32_t> unsorted = first_seen_;
    for (const uint32_t i : unsorted) {
      routed_at_[i] = ShardOfId(batch[i], shard_count);
      ++shard_starts_[routed_at_[i] + 1];
    }
    std::partial_sum(shard_starts_.begin(), shard_starts_.end(), shard_starts_.begin());
    std::vector<size_t> next = shard_starts_;
    for (const uint32_t i : unsorted) first_seen_[next[routed_at_[i]]++] = i;
  }
  for (uint32_t routed = 0; routed < count; ++routed) {
    const uint32_t i = first_seen_[routed];
    ids_[routed] = batch[i];
    routed_at_[i] = routed;
  }
  for (const Repeat& repeat : repeats_) routed_at_[repeat.at] = routed_at_[repeat.first];
}

bool Route::IsFor(std::span<const int64_t> batch) const {
  if (batch.size() != size() + repeats_.size()) return false;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch[i] != ids_[routed_at_[i]]) return false;
  }
  return true;
}

std::shared_ptr<const Route> RouteCache::Find(std::span<const int64_t> batch) const {
  {
    const base::ReaderLock lock(mutex_);
    for (const auto& [table, route] : by_table_) {
      if (route->IsFor(batch)) return route;
    }
  }
  return std::make_shared<const Route>(batch, shard_count_);
}

std::vector<std::shared_ptr<const Route>> RouteCache::Remember(std::span<const Batch> batches) {
  if (batches.empty()) return {};
  // Tables that share a feature are given the very same ids, which are routed once.
  std::vector<size_t> twins;
  size_t bytes = 0;
  for (const Batch& batch : batches) {
    const auto twin = std::ranges::find_if(batches, [&](const Batch& other) {
      return other.ids.data() == batch.ids.data() && other.ids.size() == batch.ids.size();
    });
    twins.push_back(twin - batches.begin());
    if (&*twin == &batch) bytes += batch.ids.size_bytes();
  }
  std::vector<std::shared_ptr<const Route>> routes(batches.size());
  base::ForEachTensor(batches.size(), bytes > batches.front().ids.size_bytes() ? bytes : 0,
                      [&](size_t i) {
                        if (twins[i] == i) routes[i] = Find(batches[i].ids);
                      });

  // A larger batch is a bulk read, not worth holding memory for.
  constexpr size_t kLargestKept = 1 << 20;
  const base::WriterLock lock(mutex_);
  for (size_t i = 0; i < batches.size(); ++i) {
    routes[i] = routes[twins[i]];
    if (batches[i].ids.size() <= kLargestKept) by_table_[batches[i].table] = routes[i];
  }
  return routes;
}

}  // namespace tensorkeep::client
