#include "rpc/health.h"

#include <absl/time/clock.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "rpc/grpc_glue.h"

namespace tensorkeep::rpc {
namespace {

// gRPC's own service runs on callbacks, so callers without a token cannot tie up threads.
class GrpcHealthServer final : public HealthServer {
 public:
  ~GrpcHealthServer() override {
    if (server_) server_->Shutdown(absl::ToChronoTime(absl::Now()));  // A Watch has no end.
  }

  absl::Status Listen(const std::string& address) {
    constexpr int kLargestRequest = 4096;
    grpc::EnableDefaultHealthCheckService(true);  // For the whole process, so Server opts out.
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(&unimplemented_);
    builder.SetMaxReceiveMessageSize(kLargestRequest);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    TK_ASSIGN_OR_RETURN(address_,
                        BuildServer(builder, address, grpc::InsecureServerCredentials(), server_));
    SetReady(false);
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

  void SetReady(bool ready) override {
    server_->GetHealthCheckService()->SetServingStatus(kReadyService, ready);
  }

 private:
  grpc::CallbackGenericService unimplemented_;  // gRPC starts no server without a service.
  std::unique_ptr<grpc::Server> server_;
  std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HealthServer>> HealthServer::Start(const std::string& address) {
  PrepareGrpc();
  auto server = std::make_unique<GrpcHealthServer>();
  TK_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace tensorkeep::rpc
