#include "rpc/server.h"

#include <absl/time/clock.h>
#include <grpcpp/impl/codegen/method_handler.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/sync_stream.h>

#include <algorithm>

#include "core/sanitizer.h"
#include "rpc/grpc_glue.h"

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
  RawService(std::vector<Method> methods, std::string name)
      : methods_(std::move(methods)), name_(std::move(name)) {
    using grpc::internal::RpcServiceMethod;
    using Handler =
        grpc::internal::BidiStreamingHandler<RawService, grpc::ByteBuffer, grpc::ByteBuffer>;
    for (const Method& method : methods_) {
      const auto serve = [&method](RawService* service, grpc::ServerContext* context,
                                   Stream* stream) {
        AnnotateTakeOver(service);
        GrpcCall call(*context, *stream);
        const absl::Status named = CheckName(*context, service->name_);
        grpc::Status status = ToGrpc(named.ok() ? Handle(method, call) : named);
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

 private:
  const std::vector<Method> methods_;
  const std::string name_;
};

class GrpcServer final : public Server {
 public:
  GrpcServer(std::vector<Method> methods, std::string name)
      : service_(std::move(methods), std::move(name)) {}

  ~GrpcServer() override {
    // Lets replies that are already on their way get out.
    constexpr absl::Duration kGrace = absl::Milliseconds(200);
    if (server_) server_->Shutdown(absl::ToChronoTime(absl::Now() + kGrace));
  }

  absl::Status Listen(const std::string& address) {
    grpc::ServerBuilder builder;
    int port = 0;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
    builder.RegisterService(&service_);
    for (const auto& [name, value] : TransportSettings()) builder.AddChannelArgument(name, value);
    // Otherwise a second server on a port in use would silently take half of its calls.
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads));
    // Idle threads up to this number are kept, rather than started again for the next burst.
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0) {
      return absl::UnavailableError(absl::StrCat(
          "cannot listen on ", address, ": the port may be in use; choose another, or 0 for any"));
    }
    address_ = absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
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
  PrepareGrpc();
  auto server = std::make_unique<GrpcServer>(std::move(methods), std::move(options.name));
  TK_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace tensorkeep::rpc
