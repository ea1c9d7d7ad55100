#include "monitor/prometheus/shard_series.h"

namespace tensorkeep::monitor {
namespace {

prometheus::ClientMetric::Histogram HistogramOf(const ps::ShardStats::Staleness& staleness) {
  prometheus::ClientMetric::Histogram histogram = {.sample_sum =
                                                       static_cast<double>(staleness.sum)};
  const auto& bounds = ps::ShardStats::Staleness::kBounds;
  for (size_t i = 0; i < bounds.size(); ++i) {
    histogram.sample_count += staleness.counts[i];
    histogram.bucket.push_back({histogram.sample_count, static_cast<double>(bounds[i])});
  }
  histogram.sample_count += staleness.counts.back();  // The serializer adds the bucket "+Inf".
  return histogram;
}

void AddTensorSeries(const ps::ShardStats::Tensor& tensor, Scrape& scrape) {
  // A small dense tensor is on one shard, and needs no series on all the others.
  if (!tensor.is_table && tensor.blocks == 0) return;
  const Scrape::Labels labels = {{"tensor", tensor.name}};
  scrape.Gauge(tensor.is_table
                   ? Family{"tensorkeep_shard_tensor_rows", "A table's rows on this shard."}
                   : Family{"tensorkeep_shard_tensor_slices", "A dense tensor's slices here."},
               tensor.blocks, labels);
  scrape.Gauge({"tensorkeep_shard_tensor_bytes", "A tensor's weights and optimizer state here."},
               tensor.bytes, labels);
}

}  // namespace

void AddShardSeries(const std::optional<ps::ShardStats>& stats, Scrape& scrape) {
  scrape.Gauge({"tensorkeep_shard_ready", "1 while the shard serves, 0 while it recovers."},
               stats.has_value());
  if (!stats) return;
  scrape.Gauge({"tensorkeep_shard_version", "The shard's version."}, stats->version);
  scrape.Counter({"tensorkeep_shard_pushes_applied_total", "Pushes taken, without repeats."},
                 stats->pushes_applied);
  scrape.Counter({"tensorkeep_shard_pushes_repeated_total", "Pushes dropped as repeats."},
                 stats->repeats_dropped);
  scrape.Counter({"tensorkeep_shard_rows_pulled_total", "Table rows that pulls asked for."},
                 stats->rows_pulled);
  scrape.Counter({"tensorkeep_shard_rows_pushed_total", "Table rows stepped, assigned or deleted."},
                 stats->rows_pushed);
  if (stats->staleness) {
    scrape.Histogram(
        {"tensorkeep_shard_staleness_versions", "Versions between a push's read and its apply."},
        HistogramOf(*stats->staleness));
  }
  if (stats->memory_budget > 0) {
    scrape.Gauge({"tensorkeep_shard_memory_budget_bytes", "At 80% of it, new pushes are refused."},
                 stats->memory_budget);
  }
  if (stats->log) {
    scrape.Gauge({"tensorkeep_shard_log_bytes", "The log that a recovery would replay."},
                 stats->log->bytes);
    scrape.Gauge({"tensorkeep_shard_log_limit_bytes", "The log size that triggers a checkpoint."},
                 stats->log->limit);
  }
  for (const ps::ShardStats::Tensor& tensor : stats->tensors) AddTensorSeries(tensor, scrape);
}

}  // namespace tensorkeep::monitor
