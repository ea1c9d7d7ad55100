#pragma once

#include <optional>

#include "monitor/prometheus/scrape.h"
#include "ps/shard_stats.h"

namespace tensorkeep::monitor {

// `stats` is empty while the shard recovers.
void AddShardSeries(const std::optional<ps::ShardStats>& stats, Scrape& scrape);

}  // namespace tensorkeep::monitor
