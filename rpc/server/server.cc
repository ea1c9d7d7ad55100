#include "rpc/server/server.h"

#include <absl/functional/function_ref.h>
#include <absl/time/clock.h>
#include <grpcpp/ext/health_check_service_server_builder_option.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <iterator>
#include <thread>
#include <unordered_map>

#include "rpc/auth/access.h"
#include "rpc/auth/credentials.h"
#include "rpc/auth/peer_user.h"
#include "rpc/grpc_glue.h"
#include "rpc/local/local_server.h"
#include "rpc/server/raw_server.h"
#include "rpc/server/reflection.h"

namespace tensorkeep::rpc {
namespace {

// An exception, such as from a lack of memory, must not end the node.
template <class Work>
absl::Status Contain(const Work& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of memory");
  } catch (const std::exception& error) {
    return absl::UnknownError(absl::StrCat("unexpected error in the server: ", error.what()));
  }
}

absl::Status CheckName(const grpc::ServerContext& context, const std::string& name) {
  const auto wanted = context.client_metadata().find(kServerNameHeader);
  if (wanted == context.client_metadata().end() || wanted->second == name) return absl::OkStatus();
  return absl::UnavailableError("another server has this address now");
}

// What is decided of a connection when it is accepted. Each kind has a gRPC server of its own, so
// no call has to look its connection up.
enum class Admission : uint8_t {
  kAdmitted,
  kSurplus,    // There is no room for it to stay. Only the job's own processes are served.
  kOtherUser,  // Every call is refused.
};

absl::Status CheckAdmission(Admission admission, const grpc::ServerContext& context) {
  if (admission == Admission::kOtherUser) return absl::UnauthenticatedError(kOwnerOnly);
  const bool served = admission == Admission::kAdmitted || IsFromJobsOwnProcess(context);
  return served ? absl::OkStatus() : TooManyClientsError();
}

// Guards a server's methods, and calls the one that is asked for. Thread-safe.
class Dispatcher {
 public:
  Dispatcher(const std::vector<Method>& methods, ServerOptions options)
      : options_(std::move(options)) {
    for (const Method& method : methods) methods_.emplace(method.path, method);
    const auto serve = [this](const std::string& path, ServerCall& call) {
      return Dispatch(path, call, absl::OkStatus);
    };
    // Where there are no Unix sockets to be had, gRPC serves everyone.
    local_ = LocalServer::Start(serve).value_or(nullptr);
  }

  const Credentials& credentials() const { return options_.credentials; }

  absl::Status Serve(Admission admission, grpc::GenericServerContext& context,
                     ServerCall& call) const {
    return Dispatch(context.method(), call, [&] {
      TK_RETURN_IF_ERROR(Guard(admission, context));
      if (admission == Admission::kAdmitted) InviteIfLocal(context);
      return absl::OkStatus();
    });
  }

 private:
  absl::Status Dispatch(const std::string& path, ServerCall& call,
                        absl::FunctionRef<absl::Status()> guard) const {
    const auto found = methods_.find(path);
    if (found == methods_.end()) return absl::UnimplementedError("the server has no such method");
    const absl::Time start = options_.observer ? absl::Now() : absl::Time();
    absl::Status status = Contain([&] {
      TK_RETURN_IF_ERROR(guard());
      return found->second.handler(call);
    });
    if (options_.observer) options_.observer(path, status.code(), absl::Now() - start);
    return status;
  }

  void InviteIfLocal(grpc::ServerContext& context) const {
    const auto machine = context.client_metadata().find(kMachineHeader);
    if (local_ && machine != context.client_metadata().end() && machine->second == ThisMachine()) {
      context.AddTrailingMetadata(kInvitationHeader, local_->invitation().Serialize());
    }
  }

  absl::Status Guard(Admission admission, const grpc::ServerContext& context) const {
    // The name first: a caller whose shard has died must look for its successor, and not give up
    // because another job, with another token, has the port now.
    TK_RETURN_IF_ERROR(CheckName(context, options_.name));
    if (!credentials().token.empty()) TK_RETURN_IF_ERROR(CheckToken(context, credentials().token));
    return CheckAdmission(admission, context);
  }

  const ServerOptions options_;
  std::unordered_map<std::string, Method> methods_;  // By path.
  std::unique_ptr<LocalServer> local_;               // May be null.
};

// Serves the connections of one kind of admission. Not thread-safe.
class Backend {
 public:
  Backend(const Dispatcher& dispatcher, Admission admission)
      : dispatcher_(dispatcher), admission_(admission) {}

  // Does nothing once it has succeeded.
  absl::Status Start() {
    if (server_) return absl::OkStatus();
    grpc::ServerBuilder builder;
    for (const auto& [name, value] : TransportSettings()) builder.AddChannelArgument(name, value);
    if (admission_ != Admission::kAdmitted) {
      // Spare descriptors are only lent. A client then connects again, and may find room.
      constexpr int kLoanMilliseconds = 5'000;
      builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kLoanMilliseconds);
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, kLoanMilliseconds);
    }
    // Once a HealthServer has started, gRPC would add its unguarded service here too.
    builder.SetOption(std::make_unique<grpc::HealthCheckServiceServerBuilderOption>(nullptr));
    const auto serve = [this](grpc::GenericServerContext& context, ServerCall& call) {
      return dispatcher_.Serve(admission_, context, call);
    };
    TK_ASSIGN_OR_RETURN(
        server_, RawServer::Start(builder, ServerSecurity(dispatcher_.credentials()), serve));
    return absl::OkStatus();
  }

  // Starts on first use, as most jobs never refuse anyone. False if the client is not taken on.
  bool Serve(const Socket& client, DescriptorRange range) {
    return Start().ok() && server_->Serve(client, range);
  }

 private:
  const Dispatcher& dispatcher_;
  const Admission admission_;
  std::unique_ptr<RawServer> server_;
};

class GrpcServer final : public Server {
 public:
  GrpcServer(Listener listener, const std::vector<Method>& methods, ServerOptions options)
      : owner_only_(IsForOwnerOnly(listener.address(), options.credentials)),
        dispatcher_(methods, std::move(options)),
        listener_(std::move(listener)) {}

  absl::Status Listen() {
    TK_RETURN_IF_ERROR(admitted_.Start());
    accepting_ = listener_.AcceptOnThread([this](const Socket& client) { Admit(client); });
    return absl::OkStatus();
  }

  const std::string& address() const override { return listener_.address(); }

 private:
  // A client that gets not even a spare descriptor is hung up on, and tries again.
  void Admit(const Socket& client) {
    if (owner_only_ && !IsFromOwner(client)) {
      other_users_.Serve(client, DescriptorRange::kHalfOfSpare);
    } else if (!admitted_.Serve(client, DescriptorRange::kClients)) {
      surplus_.Serve(client, DescriptorRange::kSpare);
    }
  }

  const bool owner_only_;
  const Dispatcher dispatcher_;
  Backend admitted_{dispatcher_, Admission::kAdmitted};
  Backend surplus_{dispatcher_, Admission::kSurplus};
  Backend other_users_{dispatcher_, Admission::kOtherUser};
  const Listener listener_;  // Closes before the backends wait for their calls.
  std::jthread accepting_;
};

}  // namespace

absl::Time HandlerDeadline(absl::Time expiry) {
  const absl::Time now = absl::Now();
  const absl::Duration left = std::min(expiry - now, absl::Hours(1));
  return now + left - std::min(left / 4, absl::Seconds(1));
}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const std::string& address,
                                                      std::vector<Method> methods,
                                                      ServerOptions options) {
  TK_RETURN_IF_ERROR(Validate(options.credentials));
  if (options.credentials.uses_tls() && options.credentials.tls_cert.empty()) {
    return absl::InvalidArgumentError(
        "a server that uses TLS needs a certificate and its key (TENSORKEEP_TLS_CERT and "
        "TENSORKEEP_TLS_KEY), not only a CA");
  }
  PrepareGrpc();
  std::ranges::move(ReflectionMethods(methods), std::back_inserter(methods));
  TK_ASSIGN_OR_RETURN(Listener listener, Listener::Open(address));
  auto server = std::make_unique<GrpcServer>(std::move(listener), methods, std::move(options));
  TK_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace tensorkeep::rpc
