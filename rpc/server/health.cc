#include "rpc/server/health.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <thread>

#include "rpc/grpc_glue.h"
#include "rpc/server/accepted_server.h"

namespace tensorkeep::rpc {
namespace {

// gRPC's own service runs on callbacks, so callers without a token cannot tie up threads.
class GrpcHealthServer final : public HealthServer {
 public:
  explicit GrpcHealthServer(Listener listener) : listener_(std::move(listener)) {}

  absl::Status Listen() {
    constexpr int kLargestRequest = 4096;
    grpc::EnableDefaultHealthCheckService(true);  // For the whole process, so Server opts out.
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&unimplemented_);
    builder.SetMaxReceiveMessageSize(kLargestRequest);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    TK_RETURN_IF_ERROR(server_.Start(builder, grpc::InsecureServerCredentials()));
    SetReady(false);
    accepting_ = listener_.AcceptOnThread([this](const Socket& client) {
      // A node that is full of clients is alive, and must not be killed for a missed probe.
      if (!server_.Serve(client, DescriptorRange::kClients)) {
        server_.Serve(client, DescriptorRange::kHalfOfSpare);
      }
    });
    return absl::OkStatus();
  }

  const std::string& address() const override { return listener_.address(); }

  void SetReady(bool ready) override {
    server_.get()->GetHealthCheckService()->SetServingStatus(kReadyService, ready);
  }

 private:
  grpc::CallbackGenericService unimplemented_;   // gRPC starts no server without a service.
  AcceptedServer server_{absl::ZeroDuration()};  // A Watch has no end.
  const Listener listener_;
  std::jthread accepting_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HealthServer>> HealthServer::Start(const std::string& address) {
  PrepareGrpc();
  TK_ASSIGN_OR_RETURN(Listener listener, Listener::Open(address));
  auto server = std::make_unique<GrpcHealthServer>(std::move(listener));
  TK_RETURN_IF_ERROR(server->Listen());
  return server;
}

}  // namespace tensorkeep::rpc
