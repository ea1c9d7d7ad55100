#include "cli/node_ports.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include "base/address.h"

namespace tensorkeep::cli {

absl::StatusOr<Credentials> LoadForServers(const rpc::CredentialFiles& files) {
  TK_ASSIGN_OR_RETURN(Credentials credentials, files.Load());
  if (!credentials.uses_tls() || !credentials.tls_cert.empty()) return credentials;
  return absl::InvalidArgumentError("TLS needs --tls-cert and --tls-key for the job's nodes");
}

absl::Status NodePorts::Open(launcher::NodeId node, const Endpoints& endpoints,
                             const Credentials& credentials,
                             const monitor::HttpServer::Pages& pages) {
  if (endpoints.health_port != 0) {
    TK_ASSIGN_OR_RETURN(health_, rpc::HealthServer::Start(
                                     base::JoinAddress(endpoints.host, endpoints.health_port)));
  }
  if (endpoints.metrics_port == 0) return absl::OkStatus();
  return Serve(node, endpoints, endpoints.metrics_port, credentials, pages);
}

absl::Status NodePorts::OpenAnywhere(launcher::NodeId node, const Endpoints& endpoints,
                                     const Credentials& credentials,
                                     const monitor::HttpServer::Pages& pages,
                                     const std::string& earlier_url) {
  const std::string digits = earlier_url.substr(earlier_url.rfind(':') + 1);
  int32_t port = 0;
  if (absl::SimpleAtoi(absl::StripSuffix(digits, "/"), &port) &&
      Serve(node, endpoints, port, credentials, pages).ok()) {
    return absl::OkStatus();
  }
  return Serve(node, endpoints, 0, credentials, pages);
}

absl::Status NodePorts::Serve(launcher::NodeId node, const Endpoints& endpoints, int32_t port,
                              const Credentials& credentials,
                              const monitor::HttpServer::Pages& pages) {
  TK_ASSIGN_OR_RETURN(
      metrics_, monitor::NodeMetrics::Start(node, {base::JoinAddress(endpoints.host, port),
                                                   credentials, endpoints.advertised_host, pages}));
  url_ = absl::StrCat(credentials.uses_tls() ? "https://" : "http://",
                      base::WithHost(metrics_->address(), endpoints.advertised_host), "/");
  return absl::OkStatus();
}

}  // namespace tensorkeep::cli
