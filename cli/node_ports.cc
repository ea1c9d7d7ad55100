#include "cli/node_ports.h"

#include "core/address.h"

namespace tensorkeep {

absl::StatusOr<Credentials> LoadForServers(const rpc::CredentialFiles& files) {
  TK_ASSIGN_OR_RETURN(Credentials credentials, files.Load());
  if (!credentials.uses_tls() || !credentials.tls_cert.empty()) return credentials;
  return absl::InvalidArgumentError("TLS needs --tls-cert and --tls-key for the job's nodes");
}

absl::Status NodePorts::Open(NodeId node, const Endpoints& endpoints,
                             const Credentials& credentials) {
  if (endpoints.health_port != 0) {
    TK_ASSIGN_OR_RETURN(
        health_, rpc::HealthServer::Start(JoinAddress(endpoints.host, endpoints.health_port)));
  }
  if (endpoints.metrics_port == 0) return absl::OkStatus();
  TK_ASSIGN_OR_RETURN(
      metrics_,
      NodeMetrics::Start(node, {JoinAddress(endpoints.host, endpoints.metrics_port), credentials}));
  return absl::OkStatus();
}

}  // namespace tensorkeep
