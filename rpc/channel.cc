#include "rpc/channel.h"

#include <absl/time/clock.h>
#include <grpcpp/create_channel.h>

#include <algorithm>

#include "rpc/auth/access.h"
#include "rpc/connection.h"
#include "rpc/grpc_glue.h"
#include "rpc/grpc_transport.h"
#include "rpc/interruption.h"
#include "rpc/local/local_transport.h"

namespace tensorkeep::rpc {

Channel::Channel(std::string address, std::string server_name, Credentials credentials)
    : address_(std::move(address)),
      server_name_(std::move(server_name)),
      credentials_(std::move(credentials)),
      authorization_(Authorization(credentials_)) {
  PrepareGrpc();
  Connect();
}

std::shared_ptr<Connection> Channel::Connect() {
  const base::MutexLock lock(mutex_);
  if (connection_) return connection_;
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : TransportSettings()) arguments.SetInt(name, value);
  // Callers retry, since they know what is safe to repeat. gRPC's retries would buffer every push.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5'000);  // Despite its name, a timeout.
  arguments.SetUserAgentPrefix(UserAgent());
  if (const std::string& name = credentials_.tls_server_name; !name.empty()) {
    arguments.SetSslTargetNameOverride(name);
  }
  connection_ = std::make_shared<Connection>(
      grpc::CreateCustomChannel(address_, ChannelSecurity(credentials_), arguments));
  return connection_;
}

void Channel::Drop(const Connection& broken) {
  const base::MutexLock lock(mutex_);
  if (connection_.get() == &broken) connection_.reset();
}

Channel::~Channel() = default;

void RunCalls(std::span<Call> calls, absl::Time deadline, const std::stop_token& stop) {
  GrpcTransport network(deadline, stop);
  LocalTransport local(deadline, stop, network);
  for (Call& call : calls) {
    call.status = absl::OkStatus();
    local.Start(call);
  }
  while (local.busy() || network.busy()) {
    // No one wait covers both, so while both have calls they take turns.
    constexpr absl::Duration kTurn = absl::Microseconds(200);
    for (Transport* transport : std::initializer_list<Transport*>{&local, &network}) {
      if (Interruption::Requested()) transport->Cancel();
      absl::Time until = Interruption::NextPoll();
      if (local.busy() && network.busy()) until = std::min(until, absl::Now() + kTurn);
      if (transport->busy()) transport->Advance(until);
    }
  }
}

}  // namespace tensorkeep::rpc
