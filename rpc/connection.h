#pragma once

#include <grpcpp/generic/generic_stub.h>

#include "rpc/local/pipe_pool.h"

namespace tensorkeep::rpc {

// What a channel has of one server, until that is found to be unavailable. Thread-safe. Only rpc/
// includes this.
struct Connection {
  explicit Connection(std::shared_ptr<grpc::Channel> channel) : stub(std::move(channel)) {}

  grpc::GenericStub stub;
  PipePool pipes;
};

}  // namespace tensorkeep::rpc
