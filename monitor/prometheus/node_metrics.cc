#include "monitor/prometheus/node_metrics.h"

#include <utility>

#include "base/mutex.h"
#include "monitor/prometheus/call_series.h"
#include "monitor/prometheus/job_series.h"
#include "monitor/prometheus/node_series.h"

namespace tensorkeep::monitor {
struct NodeMetrics::State {
  explicit State(launcher::NodeId own) : node(own) {}

  std::optional<ps::ShardStats> ReadShard() {
    const base::MutexLock lock(shard_mutex);
    return read_shard ? read_shard() : std::nullopt;
  }

  std::string Render() {
    Scrape scrape;
    scrape.Gauge({"tensorkeep_build_info", "Always 1. The label is Tensorkeep's version."}, 1,
                 {{"version", TENSORKEEP_VERSION}});
    scrape.Gauge({"tensorkeep_node_info", "Always 1. The labels say which node this is."}, 1,
                 {{"role", launcher::RoleName(node.role)}, {"id", std::to_string(node.id)}});
    AddProcessSeries(scrape);
    calls.AddTo(scrape);
    switch (node.role) {
      case launcher::Role::kMaster:
        job.AddTo(scrape);
        break;
      case launcher::Role::kShard:
      case launcher::Role::kStandby:
      case launcher::Role::kIncoming:
        AddShardSeries(ReadShard(), scrape);
        break;
      case launcher::Role::kWorker:
        AddWorkerSeries(worker, scrape);
        break;
    }
    return scrape.Text();
  }

  const launcher::NodeId node;
  CallSeries calls;
  JobSeries job;
  worker::WorkerStats worker;

  base::Mutex shard_mutex;
  std::function<std::optional<ps::ShardStats>()> read_shard ABSL_GUARDED_BY(shard_mutex);

  std::unique_ptr<http::Server> server;  // Last, as its threads read the rest.
};

absl::StatusOr<std::unique_ptr<NodeMetrics>> NodeMetrics::Start(launcher::NodeId node,
                                                                const MetricsOptions& options) {
  std::unique_ptr<NodeMetrics> metrics(new NodeMetrics(node));
  State& state = *metrics->state_;
  Pages pages = options.other_pages;
  pages["/metrics"] = {Scrape::kContentType, [&state] { return state.Render(); }};
  auto server = ServePages({options.address, options.credentials, options.advertised_host}, pages);
  TK_RETURN_IF_ERROR(
      WithContext(server.status(), launcher::NodeName(node) + " cannot serve metrics"));
  state.server = *std::move(server);
  return metrics;
}

NodeMetrics::NodeMetrics(launcher::NodeId node) : state_(std::make_unique<State>(node)) {}

NodeMetrics::~NodeMetrics() = default;

const std::string& NodeMetrics::address() const { return state_->server->address(); }

rpc::CallObserver NodeMetrics::call_observer() {
  return std::bind_front(&CallSeries::Observe, &state_->calls);
}

void NodeMetrics::WatchShard(std::function<std::optional<ps::ShardStats>()> read) {
  const base::MutexLock lock(state_->shard_mutex);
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
