#include "monitor/prometheus/node_metrics.h"

#include <mutex>
#include <utility>

#include "monitor/prometheus/call_series.h"
#include "monitor/prometheus/job_series.h"
#include "monitor/prometheus/process_series.h"
#include "monitor/prometheus/shard_series.h"

namespace tensorkeep::monitor {
namespace {

void AddWorkerSeries(const worker::WorkerStats& stats, monitor::Scrape& scrape) {
  scrape.Counter({"tensorkeep_worker_tasks_succeeded_total", "Tasks that were finished."},
                 stats.tasks_succeeded.load());
  scrape.Counter({"tensorkeep_worker_tasks_failed_total", "Tasks that failed."},
                 stats.tasks_failed.load());
  scrape.Counter({"tensorkeep_worker_records_total", "Records trained on or scored."},
                 stats.records.load());
  scrape.Counter({"tensorkeep_worker_busy_seconds_total", "Time spent in tasks."},
                 absl::ToDoubleSeconds(absl::Nanoseconds(stats.busy_nanoseconds.load())));
}

}  // namespace

struct NodeMetrics::State {
  explicit State(launcher::NodeId own) : node(own) {}

  std::optional<ps::ShardStats> ReadShard() {
    const std::lock_guard lock(shard_mutex);
    return read_shard ? read_shard() : std::nullopt;
  }

  std::string Render() {
    monitor::Scrape scrape;
    scrape.Gauge({"tensorkeep_build_info", "Always 1. The label is Tensorkeep's version."}, 1,
                 {{"version", TENSORKEEP_VERSION}});
    scrape.Gauge({"tensorkeep_node_info", "Always 1. The labels say which node this is."}, 1,
                 {{"role", launcher::RoleName(node.role)}, {"id", std::to_string(node.id)}});
    monitor::AddProcessSeries(scrape);
    calls.AddTo(scrape);
    switch (node.role) {
      case launcher::Role::kMaster:
        job.AddTo(scrape);
        break;
      case launcher::Role::kShard:
        monitor::AddShardSeries(ReadShard(), scrape);
        break;
      case launcher::Role::kWorker:
        AddWorkerSeries(worker, scrape);
        break;
    }
    return scrape.Text();
  }

  const launcher::NodeId node;
  monitor::CallSeries calls;
  monitor::JobSeries job;
  worker::WorkerStats worker;

  std::mutex shard_mutex;
  std::function<std::optional<ps::ShardStats>()> read_shard;

  std::unique_ptr<monitor::HttpServer> server;  // Last, as its threads read the rest.
};

absl::StatusOr<std::unique_ptr<NodeMetrics>> NodeMetrics::Start(launcher::NodeId node,
                                                                const MetricsOptions& options) {
  std::unique_ptr<NodeMetrics> metrics(new NodeMetrics(node));
  State& state = *metrics->state_;
  monitor::HttpServer::Pages pages = options.other_pages;
  pages["/metrics"] = {monitor::Scrape::kContentType, [&state] { return state.Render(); }};
  auto server = monitor::HttpServer::Start(
      {options.address, options.credentials, options.advertised_host}, std::move(pages));
  TK_RETURN_IF_ERROR(
      WithContext(server.status(), launcher::NodeName(node) + " cannot serve metrics"));
  state.server = *std::move(server);
  return metrics;
}

NodeMetrics::NodeMetrics(launcher::NodeId node) : state_(std::make_unique<State>(node)) {}

NodeMetrics::~NodeMetrics() = default;

const std::string& NodeMetrics::address() const { return state_->server->address(); }

rpc::CallObserver NodeMetrics::call_observer() {
  return std::bind_front(&monitor::CallSeries::Observe, &state_->calls);
}

void NodeMetrics::WatchShard(std::function<std::optional<ps::ShardStats>()> read) {
  const std::lock_guard lock(state_->shard_mutex);
  state_->read_shard = std::move(read);
}

worker::WorkerStats& NodeMetrics::worker_stats() { return state_->worker; }

void NodeMetrics::Report(const master::JobStatus& status) { state_->job.Report(status); }

void NodeMetrics::Report(const master::Progress& progress) { state_->job.Report(progress); }

void NodeMetrics::Report(const master::StatusEvent& event) { state_->job.Report(event); }

void NodeMetrics::ReportCheckpoint(Version version, absl::Time created) {
  state_->job.ReportCheckpoint(version, created);
}

}  // namespace tensorkeep::monitor
