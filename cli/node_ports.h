#pragma once

#include <memory>

#include "cli/flags.h"
#include "core/status.h"
#include "monitor/node_metrics.h"
#include "rpc/health.h"

namespace tensorkeep {

// Also refuses files that would do for a client alone.
absl::StatusOr<Credentials> LoadForServers(const rpc::CredentialFiles& files);

// What every node serves beside its work: health checks and metrics, each if it has a port.
class NodePorts {
 public:
  // After an error, whatever did open stays open.
  absl::Status Open(NodeId node, const Endpoints& endpoints, const Credentials& credentials);

  // May be null.
  NodeMetrics* metrics() const { return metrics_.get(); }
  rpc::CallObserver call_observer() const {
    return metrics_ ? metrics_->call_observer() : rpc::CallObserver();
  }

  void SetReady(bool ready) const {
    if (health_) health_->SetReady(ready);
  }

 private:
  std::unique_ptr<rpc::HealthServer> health_;
  std::unique_ptr<NodeMetrics> metrics_;
};

}  // namespace tensorkeep
