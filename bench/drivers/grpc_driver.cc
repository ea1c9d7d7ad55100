// The baseline of the small step: two empty unary calls to another process, with gRPC's synchronous
// API, its generated code and its default settings.
#include <google/protobuf/empty.pb.h>
#include <grpcpp/grpcpp.h>
#include <nothing.grpc.pb.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/drivers/protocol.h"

namespace tensorkeep::bench {
namespace {

using ::bench::Nothing;
using google::protobuf::Empty;

class NothingService final : public Nothing::Service {
 public:
  grpc::Status Call(grpc::ServerContext* /*context*/, const Empty* /*request*/,
                    Empty* /*reply*/) override {
    return grpc::Status::OK;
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
      : stub_(grpc::CreateChannel("127.0.0.1:" + std::to_string(port),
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
    const grpc::Status status = stub_.Call(&context, Empty(), &reply);
    return status.ok() ? absl::OkStatus() : absl::UnavailableError(status.error_message());
  }

  Nothing::Stub stub_;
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
