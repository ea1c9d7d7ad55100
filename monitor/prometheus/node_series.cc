#include "monitor/prometheus/node_series.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <string_view>

namespace tensorkeep::monitor {
namespace {

// The number that stands `skip` words after the last `marker` in a file.
std::optional<double> NumberAfter(const char* path, std::string_view marker, size_t skip) {
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  const std::string text = std::move(content).str();
  const size_t at = text.rfind(marker);
  if (at == std::string::npos) return std::nullopt;
  const std::vector<absl::string_view> words =
      absl::StrSplit(absl::string_view(text).substr(at + marker.size()), absl::ByAnyChar(" \n"),
                     absl::SkipEmpty());
  double number = 0;
  if (skip >= words.size() || !absl::SimpleAtod(words[skip], &number)) return std::nullopt;
  return number;
}

// Numbered as in proc(5). The second is the program's name, which ends with the last ')'.
std::optional<double> StatField(size_t field) {
  return NumberAfter("/proc/self/stat", ")", field - 3);
}

std::optional<int64_t> CountOpenFiles() {
  std::error_code error;
  int64_t count = -1;  // One is the listing's own.
  for (std::filesystem::directory_iterator at("/proc/self/fd", error), end; !error && at != end;
       at.increment(error)) {
    ++count;
  }
  return error ? std::nullopt : std::optional(count);
}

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

void AddProcessSeries(Scrape& scrape) {
  constexpr size_t kStartTicksField = 22;
  constexpr size_t kResidentPagesField = 24;
  if (rusage usage = {}; getrusage(RUSAGE_SELF, &usage) == 0) {
    scrape.Counter({"process_cpu_seconds_total", "User and system CPU time of all threads."},
                   absl::ToDoubleSeconds(absl::DurationFromTimeval(usage.ru_utime) +
                                         absl::DurationFromTimeval(usage.ru_stime)));
  }
  if (const std::optional<double> pages = StatField(kResidentPagesField)) {
    scrape.Gauge({"process_resident_memory_bytes", "Resident memory."}, *pages * getpagesize());
  }
  if (const std::optional<int64_t> files = CountOpenFiles()) {
    scrape.Gauge({"process_open_fds", "Open file descriptors."}, *files);
  }
  if (rlimit limit = {}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    scrape.Gauge({"process_max_fds", "The limit on open file descriptors."}, limit.rlim_cur);
  }
  const std::optional<double> boot = NumberAfter("/proc/stat", "\nbtime ", 0);
  if (const std::optional<double> ticks = StatField(kStartTicksField); boot && ticks) {
    scrape.Gauge({"process_start_time_seconds", "When the process started, in Unix time."},
                 *boot + (*ticks / static_cast<double>(sysconf(_SC_CLK_TCK))));
  }
}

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
  if (const std::optional<ps::ShardStats::Spill>& spill = stats->spill) {
    uint64_t cold_rows = 0;
    for (const ps::ShardStats::Tensor& tensor : stats->tensors) cold_rows += tensor.cold_blocks;
    scrape.Gauge({"tensorkeep_shard_spill_rows", "The rows that are only on disk."}, cold_rows);
    scrape.Gauge({"tensorkeep_shard_spill_bytes", "The size of its spill folder."},
                 spill->disk_bytes);
    scrape.Counter({"tensorkeep_shard_cache_lookups_total", "Pulled ids, since rows went to disk."},
                   spill->lookups);
    scrape.Counter({"tensorkeep_shard_cache_misses_total", "Those without a row in memory."},
                   spill->misses);
    scrape.Counter({"tensorkeep_shard_spill_reads_total", "Ids looked up on disk."}, spill->reads);
    scrape.Counter({"tensorkeep_shard_spill_read_seconds_total", "The time that those took."},
                   spill->read_seconds);
  }
  if (stats->log) {
    scrape.Gauge({"tensorkeep_shard_log_bytes", "The log that a recovery would replay."},
                 stats->log->bytes);
    scrape.Gauge({"tensorkeep_shard_log_limit_bytes", "The log size that triggers a checkpoint."},
                 stats->log->limit);
  }
  for (const ps::ShardStats::Tensor& tensor : stats->tensors) AddTensorSeries(tensor, scrape);
}

void AddWorkerSeries(const worker::WorkerStats& stats, Scrape& scrape) {
  scrape.Counter({"tensorkeep_worker_tasks_succeeded_total", "Tasks that were finished."},
                 stats.tasks_succeeded.load());
  scrape.Counter({"tensorkeep_worker_tasks_failed_total", "Tasks that failed."},
                 stats.tasks_failed.load());
  scrape.Counter({"tensorkeep_worker_records_total", "Records trained on or scored."},
                 stats.records.load());
  scrape.Counter({"tensorkeep_worker_busy_seconds_total", "Time spent in tasks."},
                 absl::ToDoubleSeconds(absl::Nanoseconds(stats.busy_nanoseconds.load())));
}

}  // namespace tensorkeep::monitor
