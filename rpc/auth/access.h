#pragma once

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <string>

#include "tensorkeep/credentials.h"
#include "tensorkeep/status.h"

// Credentials on the wire. Only rpc/ includes this.
namespace tensorkeep::rpc {

inline constexpr const char* kTokenHeader = "authorization";

// The header's value. Empty if there is no token.
std::string Authorization(const Credentials& credentials);

// UNAUTHENTICATED unless the call carries `token`. The time taken tells nothing of its content.
absl::Status CheckToken(const grpc::ServerContext& context, const std::string& token);

// What this process's calls have at the start of their user agent. It marks the tensorkeep command
// and a job's workers, so that a server that is full still takes their calls. It proves nothing.
std::string UserAgent();
bool IsFromJobsOwnProcess(const grpc::ServerContext& context);

std::shared_ptr<grpc::ChannelCredentials> ChannelSecurity(const Credentials& credentials);
std::shared_ptr<grpc::ServerCredentials> ServerSecurity(const Credentials& credentials);

// gRPC reports a failure of TLS as UNAVAILABLE, like a server that is down. This adds the likely
// cause, and makes it UNAUTHENTICATED where waiting cannot help. `may_be_another` says that the
// address may have gone to some other job's server, whose refusal means nothing.
absl::Status ExplainUnavailable(const absl::Status& status, const Credentials& credentials,
                                bool may_be_another);

}  // namespace tensorkeep::rpc
