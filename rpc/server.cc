#include "rpc/server.h"

#include <absl/time/clock.h>
#include <grpcpp/ext/health_check_service_server_builder_option.h>
#include <grpcpp/impl/codegen/method_handler.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>
#include <iterator>

#include "core/sanitizer.h"
#include "rpc/access.h"
#include "rpc/credentials.h"
#include "rpc/grpc_glue.h"
#include "rpc/reflection.h"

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

  std::optional<Bytes> Read() override {
    grpc::ByteBuffer buffer;
    if (!stream_.Read(&buffer)) return std::nullopt;
    return FromByteBuffer(buffer);
  }

  bool Write(const Bytes& message) override { return stream_.Write(ToByteBuffer(message)); }

  void WriteLast(const Bytes& message) override { stream_.WriteLast(ToByteBuffer(message), {}); }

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

// Registers methods as generated services do, but with raw messages. On the wire every shape of
// call is a case of a two-way stream.
class RawService final : public grpc::Service {
 public:
  RawService(std::vector<Method> methods, ServerOptions options)
      : methods_(std::move(methods)), options_(std::move(options)) {
    using grpc::internal::RpcServiceMethod;
    using Handler =
        grpc::internal::BidiStreamingHandler<RawService, grpc::ByteBuffer, grpc::ByteBuffer>;
    for (const Method& method : methods_) {
      const auto serve = [&method](RawService* service, grpc::ServerContext* context,
                                   Stream* stream) {
        AnnotateTakeOver(service);
        grpc::Status status = ToGrpc(service->Serve(method, *context, *stream));
        AnnotateHandOff(&service->methods_);
        return status;
      };
      AddMethod(std::make_unique<RpcServiceMethod>(method.path.c_str(),
                                                   RpcServiceMethod::BIDI_STREAMING,
                                                   std::make_unique<Handler>(serve, this).release())
                    .release());
    }
    AnnotateHandOff(this);
  }

  ~RawService() override { AnnotateTakeOver(&methods_); }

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
    GrpcCall call(context, stream);
    return Handle(method, call);
  }

  const std::vector<Method> methods_;
  const ServerOptions options_;
};

class GrpcServer final : public Server {
 public:
  GrpcServer(std::vector<Method> methods, ServerOptions options)
      : service_(std::move(methods), std::move(options)) {}

  ~GrpcServer() override {
    // Lets replies that are already on their way get out.
    constexpr absl::Duration kGrace = absl::Milliseconds(200);
    if (server_) server_->Shutdown(absl::ToChronoTime(absl::Now() + kGrace));
  }

  absl::Status Listen(const std::string& address) {
    grpc::ServerBuilder builder;
    builder.RegisterService(&service_);
    for (const auto& [name, value] : TransportSettings()) builder.AddChannelArgument(name, value);
    // Once a HealthServer has started, gRPC would add its unguarded service here too.
    builder.SetOption(std::make_unique<grpc::HealthCheckServiceServerBuilderOption>(nullptr));
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads));
    // Idle threads up to this number are kept, rather than started again for the next burst.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);
    TK_ASSIGN_OR_RETURN(
        address_, BuildServer(builder, address, ServerSecurity(service_.credentials()), server_));
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

 private:
  RawService service_;
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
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
  auto server = std::make_unique<GrpcServer>(std::move(methods), std::move(options));
  TK_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace tensorkeep::rpc
