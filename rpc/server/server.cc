#include "rpc/server/server.h"

#include <absl/time/clock.h>
#include <grpcpp/ext/health_check_service_server_builder_option.h>
#include <grpcpp/impl/codegen/method_handler.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <iterator>
#include <thread>

#include "base/sanitizer.h"
#include "rpc/auth/access.h"
#include "rpc/auth/credentials.h"
#include "rpc/auth/peer_user.h"
#include "rpc/grpc_glue.h"
#include "rpc/server/accepted_server.h"
#include "rpc/server/reflection.h"

namespace tensorkeep::rpc {
namespace {

using Stream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// Past this many calls at once, gRPC answers RESOURCE_EXHAUSTED.
constexpr int kMaxThreads = 4096;
constexpr absl::Duration kLongestWait = absl::Hours(1);

class GrpcCall final : public ServerCall {
 public:
  GrpcCall(const grpc::ServerContext& context, Stream& stream)
      : context_(context), stream_(stream) {
    const absl::Time now = absl::Now();
    const absl::Duration left = std::min(absl::FromChrono(context.deadline()) - now, kLongestWait);
    deadline_ = now + left - std::min(left / 4, absl::Seconds(1));
  }

  std::optional<base::Bytes> Read() override {
    grpc::ByteBuffer buffer;
    if (!stream_.Read(&buffer)) return std::nullopt;
    return FromByteBuffer(buffer);
  }

  bool Write(const base::Bytes& message) override { return stream_.Write(ToByteBuffer(message)); }

  void WriteLast(const base::Bytes& message) override {
    stream_.WriteLast(ToByteBuffer(message), {});
  }

  absl::Time deadline() const override { return deadline_; }

  bool abandoned() const override { return context_.IsCancelled(); }

 private:
  const grpc::ServerContext& context_;
  Stream& stream_;
  absl::Time deadline_;
};

absl::Status Handle(const Method& method, ServerCall& call) {
  try {
    return method.handler(call);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of memory");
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

// Registers methods as generated services do, but with raw messages. On the wire every shape of
// call is a case of a two-way stream.
class RawService final : public grpc::Service {
 public:
  RawService(std::vector<Method> methods, ServerOptions options, Admission admission)
      : methods_(std::move(methods)), options_(std::move(options)), admission_(admission) {
    using grpc::internal::RpcServiceMethod;
    using Handler =
        grpc::internal::BidiStreamingHandler<RawService, grpc::ByteBuffer, grpc::ByteBuffer>;
    for (const Method& method : methods_) {
      const auto serve = [&method](RawService* service, grpc::ServerContext* context,
                                   Stream* stream) {
        base::AnnotateTakeOver(service);
        grpc::Status status = ToGrpc(service->Serve(method, *context, *stream));
        base::AnnotateHandOff(&service->methods_);
        return status;
      };
      AddMethod(std::make_unique<RpcServiceMethod>(method.path.c_str(),
                                                   RpcServiceMethod::BIDI_STREAMING,
                                                   std::make_unique<Handler>(serve, this).release())
                    .release());
    }
    base::AnnotateHandOff(this);
  }

  ~RawService() override { base::AnnotateTakeOver(&methods_); }

  const Credentials& credentials() const { return options_.credentials; }

 private:
  absl::Status Serve(const Method& method, const grpc::ServerContext& context,
                     Stream& stream) const {
    if (!options_.observer) return GuardAndHandle(method, context, stream);
    const absl::Time start = absl::Now();
    absl::Status status = GuardAndHandle(method, context, stream);
    options_.observer(method.path, status.code(), absl::Now() - start);
    return status;
  }

  absl::Status GuardAndHandle(const Method& method, const grpc::ServerContext& context,
                              Stream& stream) const {
    // The name first: a caller whose shard has died must look for its successor, and not give up
    // because another job, with another token, has the port now.
    TK_RETURN_IF_ERROR(CheckName(context, options_.name));
    if (!credentials().token.empty()) TK_RETURN_IF_ERROR(CheckToken(context, credentials().token));
    TK_RETURN_IF_ERROR(CheckAdmission(admission_, context));
    GrpcCall call(context, stream);
    return Handle(method, call);
  }

  const std::vector<Method> methods_;
  const ServerOptions options_;
  const Admission admission_;
};

// Serves the connections of one kind of admission.
class Backend {
 public:
  Backend(std::vector<Method> methods, ServerOptions options, Admission admission)
      : service_(std::move(methods), std::move(options), admission), admission_(admission) {}

  // Does nothing once it has succeeded.
  absl::Status Start() {
    if (server_.get() != nullptr) return absl::OkStatus();
    grpc::ServerBuilder builder;
    builder.RegisterService(&service_);
    for (const auto& [name, value] : TransportSettings()) builder.AddChannelArgument(name, value);
    if (admission_ != Admission::kAdmitted) {
      // Spare descriptors are only lent. A client then connects again, and may find room.
      constexpr int kLoanMilliseconds = 5'000;
      builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kLoanMilliseconds);
      builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, kLoanMilliseconds);
    }
    // Once a HealthServer has started, gRPC would add its unguarded service here too.
    builder.SetOption(std::make_unique<grpc::HealthCheckServiceServerBuilderOption>(nullptr));
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads));
    // Idle threads up to this number are kept, rather than started again for the next burst.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);
    return server_.Start(builder, ServerSecurity(service_.credentials()));
  }

  // Starts on first use, as most jobs never refuse anyone. False if the client is not taken on.
  bool Serve(const Socket& client, DescriptorRange range) {
    return Start().ok() && server_.Serve(client, range);
  }

 private:
  RawService service_;
  const Admission admission_;
  AcceptedServer server_{absl::Milliseconds(200)};  // Lets replies that are on their way get out.
};

class GrpcServer final : public Server {
 public:
  GrpcServer(Listener listener, std::vector<Method> methods, ServerOptions options)
      : owner_only_(IsForOwnerOnly(listener.address(), options.credentials)),
        admitted_(methods, options, Admission::kAdmitted),
        surplus_(methods, options, Admission::kSurplus),
        other_users_(std::move(methods), std::move(options), Admission::kOtherUser),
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
  Backend admitted_;
  Backend surplus_;
  Backend other_users_;
  const Listener listener_;  // Closes before they wait for their calls.
  std::jthread accepting_;
};

}  // namespace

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
  auto server =
      std::make_unique<GrpcServer>(std::move(listener), std::move(methods), std::move(options));
  TK_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace tensorkeep::rpc
