#pragma once

#include <absl/time/time.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <memory>

#include "rpc/server/descriptors.h"
#include "rpc/server/listener.h"
#include "tensorkeep/status.h"

namespace tensorkeep::rpc {

// A gRPC server without a port, for clients that a Listener has accepted. gRPC's own listener takes
// anyone, and stops for good once the process has been out of descriptors. Only rpc/ includes this.
class AcceptedServer {
 public:
  explicit AcceptedServer(absl::Duration grace) : grace_(grace) {}
  AcceptedServer(const AcceptedServer&) = delete;
  AcceptedServer& operator=(const AcceptedServer&) = delete;
  ~AcceptedServer() { Stop(); }

  absl::Status Start(grpc::ServerBuilder& builder,
                     std::shared_ptr<grpc::ServerCredentials> security);

  // Gives the calls in progress the grace period, then cancels them and waits for their end.
  void Stop();

  // Null until it has started.
  grpc::Server* get() const { return server_.get(); }

  // Takes the client on, with a descriptor of its own. False if `range` has none left, or the
  // server has not started.
  bool Serve(const Socket& client, DescriptorRange range);

 private:
  const absl::Duration grace_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace tensorkeep::rpc
