#pragma once

#include <optional>

#include "monitor/prometheus/scrape.h"
#include "ps/shard_stats.h"
#include "worker/task_loop.h"

// The series that are read afresh for each scrape, and so need no state of their own.
namespace tensorkeep::monitor {

// This process's series, under the names that Prometheus's own clients give them. What the system
// does not tell is left out.
void AddProcessSeries(Scrape& scrape);

// `stats` is empty while the shard recovers.
void AddShardSeries(const std::optional<ps::ShardStats>& stats, Scrape& scrape);

void AddWorkerSeries(const worker::WorkerStats& stats, Scrape& scrape);

}  // namespace tensorkeep::monitor
