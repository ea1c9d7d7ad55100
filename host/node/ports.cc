#include "host/node/ports.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <vector>

#include "base/address.h"

namespace tensorkeep::host {

absl::StatusOr<Credentials> LoadForServers(const rpc::CredentialFiles& files) {
  TK_ASSIGN_OR_RETURN(Credentials credentials, files.Load());
  if (!credentials.uses_tls() || !credentials.tls_cert.empty()) return credentials;
  return absl::InvalidArgumentError("TLS needs --tls-cert and --tls-key for the job's nodes");
}

job::Endpoints WithAdvertisedHost(job::Endpoints endpoints) {
  if (endpoints.advertised_host.empty() && base::IsWildcard(endpoints.host)) {
    std::array<char, HOST_NAME_MAX + 1> name = {};
    const bool named = gethostname(name.data(), name.size() - 1) == 0;
    endpoints.advertised_host = named ? name.data() : "localhost";
  }
  return endpoints;
}

std::string DescribePage(const std::string& url, bool in_pod) {
  // A pod's URL is SCHEME://SERVICE.NAMESPACE.svc:PORT/.
  const std::vector<std::string> parts =
      absl::StrSplit(url, absl::ByAnyChar(":/."), absl::SkipEmpty());
  if (!in_pod || parts.size() != 5) return url;
  return absl::StrFormat(
      "%s, or %s://localhost:%s/ while you run: kubectl port-forward --namespace %s service/%s %s",
      url, parts[0], parts[4], parts[2], parts[1], parts[4]);
}

absl::Status NodePorts::Open(launcher::NodeId node, const job::Endpoints& endpoints,
                             const Credentials& credentials, const monitor::Pages& pages) {
  if (endpoints.health_port != 0) {
    TK_ASSIGN_OR_RETURN(health_, rpc::HealthServer::Start(
                                     base::JoinAddress(endpoints.host, endpoints.health_port)));
  }
  if (endpoints.metrics_port == 0) return absl::OkStatus();
  return Serve(node, endpoints, endpoints.metrics_port, credentials, pages);
}

absl::Status NodePorts::OpenAnywhere(launcher::NodeId node, const job::Endpoints& endpoints,
                                     const Credentials& credentials, const monitor::Pages& pages,
                                     const std::string& earlier_url) {
  const std::string digits = earlier_url.substr(earlier_url.rfind(':') + 1);
  int32_t port = 0;
  if (absl::SimpleAtoi(absl::StripSuffix(digits, "/"), &port) &&
      Serve(node, endpoints, port, credentials, pages).ok()) {
    return absl::OkStatus();
  }
  return Serve(node, endpoints, 0, credentials, pages);
}

absl::Status NodePorts::Serve(launcher::NodeId node, const job::Endpoints& endpoints, int32_t port,
                              const Credentials& credentials, const monitor::Pages& pages) {
  TK_ASSIGN_OR_RETURN(
      metrics_, monitor::NodeMetrics::Start(node, {base::JoinAddress(endpoints.host, port),
                                                   credentials, endpoints.advertised_host, pages}));
  url_ = absl::StrCat(credentials.uses_tls() ? "https://" : "http://",
                      base::WithHost(metrics_->address(), endpoints.advertised_host), "/");
  return absl::OkStatus();
}

}  // namespace tensorkeep::host
