#pragma once

#include <grpcpp/completion_queue.h>

#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "rpc/transport.h"

namespace tensorkeep::rpc {

// Carries calls through gRPC. It asks each server once for an invitation to shared memory.
class GrpcTransport final : public Transport {
 public:
  GrpcTransport(absl::Time deadline, std::stop_token stop);
  ~GrpcTransport() override;

  void Start(Call& call) override;
  bool busy() const override { return in_flight_ > 0; }
  void Advance(absl::Time until) override;
  void Cancel() override;

 private:
  class Runner;

  const absl::Time deadline_;
  const std::stop_token stop_;
  std::optional<grpc::CompletionQueue> queue_;  // Made for the first call.
  size_t in_flight_ = 0;                        // Operations that have yet to come out of it.
  std::vector<std::unique_ptr<Runner>> runners_;
};

}  // namespace tensorkeep::rpc
