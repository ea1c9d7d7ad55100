#include "rpc/auth/access.h"

#include <absl/strings/match.h>
#include <openssl/crypto.h>

#include <cerrno>

#include "base/system.h"
#include "core/worker_environment.h"
#include "rpc/auth/credentials.h"

namespace tensorkeep::rpc {
namespace {

constexpr absl::string_view kBearer = "Bearer ";
constexpr const char* kNodeAgent = "tensorkeep-node";

absl::Status RefuseToken(const char* problem) {
  return absl::UnauthenticatedError(absl::StrCat(
      problem,
      "; set TENSORKEEP_TOKEN_FILE to the file that holds the job's token (other gRPC clients "
      "send the header \"authorization: Bearer TOKEN\")"));
}

}  // namespace

std::string Authorization(const Credentials& credentials) {
  return credentials.token.empty() ? "" : absl::StrCat(kBearer, credentials.token);
}

bool CarriesToken(std::string_view header, const std::string& token) {
  return header.size() == kBearer.size() + token.size() &&
         absl::StartsWithIgnoreCase({header.data(), header.size()}, kBearer) &&
         CRYPTO_memcmp(header.data() + kBearer.size(), token.data(), token.size()) == 0;
}

absl::Status CheckToken(const grpc::ServerContext& context, const std::string& token) {
  const auto header = context.client_metadata().find(kTokenHeader);
  if (header == context.client_metadata().end()) return RefuseToken("the call has no token");
  const bool right = CarriesToken({header->second.data(), header->second.size()}, token);
  return right ? absl::OkStatus() : RefuseToken("the call has the wrong token");
}

std::string UserAgent() {
  const bool own = absl::StrContains(program_invocation_short_name, "tensorkeep") ||
                   !base::EnvironmentVariable(kWorkerIdVariable).empty();
  return own ? kNodeAgent : "tensorkeep-client";
}

bool IsFromJobsOwnProcess(const grpc::ServerContext& context) {
  const auto header = context.client_metadata().find("user-agent");
  return header != context.client_metadata().end() && header->second.starts_with(kNodeAgent);
}

std::shared_ptr<grpc::ChannelCredentials> ChannelSecurity(const Credentials& credentials) {
  if (!credentials.uses_tls()) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({.pem_root_certs = credentials.tls_ca,
                               .pem_private_key = credentials.tls_key,
                               .pem_cert_chain = credentials.tls_cert});
}

std::shared_ptr<grpc::ServerCredentials> ServerSecurity(const Credentials& credentials) {
  if (!credentials.uses_tls()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({credentials.tls_key, credentials.tls_cert});
  if (credentials.mutual_tls) {
    options.pem_root_certs = credentials.tls_ca;
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

// gRPC's message is all that tells these cases apart. A test pins each.
absl::Status ExplainUnavailable(const absl::Status& status, const Credentials& credentials,
                                bool may_be_another) {
  const auto says = [&](const char* words) { return absl::StrContains(status.message(), words); };
  const auto explain = [&](bool lasting, const char* cause) {
    return absl::Status(lasting ? absl::StatusCode::kUnauthenticated : status.code(),
                        absl::StrCat(cause, " (", status.message(), ")"));
  };
  if (!says("failed to connect")) return status;
  if (says("is not in peer certificate")) {  // Yet the CA has signed it, so it is no stranger's.
    return explain(true,
                   "the server's TLS certificate is for another name; set "
                   "TENSORKEEP_TLS_SERVER_NAME to a name that it has");
  }
  if (says("Ssl handshake failed")) {
    return explain(!may_be_another,
                   "the TLS handshake failed; set TENSORKEEP_TLS_CA to the CA that signed the "
                   "server's certificate, or give no TLS settings if the server has none");
  }
  // A server that is ending does this too, and so does a proxy for one that is down.
  if (!says("Socket closed") && !says("Connection reset") && !says("Broken pipe")) return status;
  return explain(false, credentials.uses_tls()
                            ? "the server hung up; if it demands mutual TLS, set "
                              "TENSORKEEP_TLS_CERT and TENSORKEEP_TLS_KEY to a certificate that "
                              "its CA signed"
                            : "the server hung up; if it uses TLS, set TENSORKEEP_TLS_CA to the "
                              "CA that signed its certificate");
}

}  // namespace tensorkeep::rpc
