#pragma once

#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "launcher/node.h"
#include "master/state/job_status.h"
#include "master/state/progress.h"
#include "monitor/page_server.h"
#include "ps/shard_stats.h"
#include "rpc/server/server.h"
#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"
#include "worker/task_loop.h"

namespace tensorkeep::monitor {

struct MetricsOptions {
  std::string address;  // "host:port"; port 0 picks a free one.
  Credentials credentials;
  std::string advertised_host;
  Pages other_pages;  // To serve beside /metrics.
};

// Serves a node's Prometheus metrics at /metrics until it is destroyed. A node exports only its own
// role's series; docs/reference/metrics.md lists them. Thread-safe.
class NodeMetrics {
 public:
  static absl::StatusOr<std::unique_ptr<NodeMetrics>> Start(launcher::NodeId node,
                                                            const MetricsOptions& options);
  ~NodeMetrics();

  // With the port that was picked.
  const std::string& address() const;

  // For the node's RPC servers, which must not outlive this.
  rpc::CallObserver call_observer();

  // `read` is called at each scrape, never twice at once, and gives nothing while the shard
  // recovers. Null stops that. Waits for a call of the earlier one that is in progress.
  void WatchShard(std::function<std::optional<ps::ShardStats>()> read);

  worker::WorkerStats& worker_stats();

  // For the master. Events are counted as they are reported, and not from the status's list.
  void Report(const master::JobStatus& status);
  void Report(const master::Progress& progress);
  void Report(const master::StatusEvent& event);
  // Reports the newest permanent checkpoint.
  void ReportCheckpoint(Version version, absl::Time created);

 private:
  struct State;

  explicit NodeMetrics(launcher::NodeId node);

  const std::unique_ptr<State> state_;
};

}  // namespace tensorkeep::monitor
