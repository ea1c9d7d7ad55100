// The baseline of the small step: two empty unary calls to another process, with gRPC's synchronous
// API and its default settings. The service and the call are what its code generator would write.
#include <google/protobuf/empty.pb.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/client_unary_call.h>
#include <grpcpp/impl/codegen/method_handler.h>
#include <grpcpp/impl/codegen/proto_utils.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/drivers/protocol.h"

namespace tensorkeep::bench {
namespace {

using google::protobuf::Empty;
using grpc::internal::RpcMethod;

constexpr char kMethod[] = "/bench.Nothing/Call";

class NothingService final : public grpc::Service {
 public:
  NothingService() {
    using Handler = grpc::internal::RpcMethodHandler<NothingService, Empty, Empty>;
    const auto answer = [](auto...) { return grpc::Status::OK; };
    // gRPC takes ownership of both.
    AddMethod(new grpc::internal::RpcServiceMethod(kMethod, RpcMethod::NORMAL_RPC,
                                                   new Handler(answer, this)));
  }
};

// Writes its port to `parent`, and serves until that is closed.
int ServeNothing(int parent) {
  NothingService service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&service)
                          .BuildAndStart();
  if (server == nullptr || write(parent, &port, sizeof port) != sizeof port) return 1;
  return read(parent, &port, sizeof port) == 0 ? 0 : 1;
}

class GrpcDriver final : public Driver {
 public:
  explicit GrpcDriver(int port)
      : channel_(grpc::CreateChannel("127.0.0.1:" + std::to_string(port),
                                     grpc::InsecureChannelCredentials())) {}

  absl::Status Create(const Json& /*request*/) override { return absl::OkStatus(); }

  absl::StatusOr<Json> Run(const Json& request) override {
    return TimeSteps(request, [&](size_t /*step*/) {
      TK_RETURN_IF_ERROR(Call());
      return Call();
    });
  }

  absl::StatusOr<std::vector<float>> Read(const Json& /*request*/) override {
    return absl::FailedPreconditionError("this baseline has no rows");
  }

 private:
  absl::Status Call() {
    grpc::ClientContext context;
    Empty reply;
    const grpc::Status status =
        grpc::internal::BlockingUnaryCall(channel_.get(), method_, &context, Empty(), &reply);
    return status.ok() ? absl::OkStatus() : absl::UnavailableError(status.error_message());
  }

  const std::shared_ptr<grpc::Channel> channel_;
  const RpcMethod method_{kMethod, RpcMethod::NORMAL_RPC, channel_};
};

absl::Status CallChild(int child) {
  int port = 0;
  if (read(child, &port, sizeof port) != sizeof port) {
    return absl::UnavailableError("the server did not start");
  }
  GrpcDriver driver(port);
  return Serve(driver, {{"grpc", grpc::Version()}});
}

int Main() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) {
    return ExitCode(absl::ErrnoToStatus(errno, "socketpair"));
  }
  const pid_t child = fork();  // Before gRPC has any threads.
  if (child < 0) return ExitCode(absl::ErrnoToStatus(errno, "fork"));
  close(ends[child == 0 ? 0 : 1]);
  if (child == 0) return ServeNothing(ends[1]);
  const absl::Status status = CallChild(ends[0]);
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return ExitCode(status);
}

}  // namespace
}  // namespace tensorkeep::bench

int main() { return tensorkeep::bench::Main(); }
