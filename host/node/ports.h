#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "job/description.h"
#include "monitor/prometheus/node_metrics.h"
#include "rpc/server/health.h"
#include "tensorkeep/status.h"

namespace tensorkeep::host {

// Loads a server's credentials. Refuses files that would do only for a client.
absl::StatusOr<Credentials> LoadForServers(const rpc::CredentialFiles& files);

// Gives a server that listens on every address this machine's name, unless it has one.
job::Endpoints WithAdvertisedHost(job::Endpoints endpoints);

// A status page's URL and, for a master in a pod, the command that reaches it from outside.
std::string DescribePage(const std::string& url, bool in_pod);

// What every node serves beside its work: health checks and metrics, each if it has a port.
class NodePorts {
 public:
  // After an error, whatever did open stays open.
  // `pages` are served beside the metrics.
  absl::Status Open(launcher::NodeId node, const job::Endpoints& endpoints,
                    const Credentials& credentials, const monitor::Pages& pages = {});
  // Serves the metrics and `pages` although Open had no port for them: on the port of `earlier_url`
  // if that is free, or else on any.
  absl::Status OpenAnywhere(launcher::NodeId node, const job::Endpoints& endpoints,
                            const Credentials& credentials, const monitor::Pages& pages,
                            const std::string& earlier_url);

  // The URL of the page "/". Empty if there is no server.
  const std::string& url() const { return url_; }

  // Null if there is no server.
  monitor::NodeMetrics* metrics() const { return metrics_.get(); }
  rpc::CallObserver call_observer() const {
    return metrics_ ? metrics_->call_observer() : rpc::CallObserver();
  }

  void SetReady(bool ready) const {
    if (health_) health_->SetReady(ready);
  }

 private:
  absl::Status Serve(launcher::NodeId node, const job::Endpoints& endpoints, int32_t port,
                     const Credentials& credentials, const monitor::Pages& pages);

  std::unique_ptr<rpc::HealthServer> health_;
  std::unique_ptr<monitor::NodeMetrics> metrics_;
  std::string url_;
};

}  // namespace tensorkeep::host
