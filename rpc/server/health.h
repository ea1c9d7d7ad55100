#pragma once

#include <memory>
#include <string>

#include "tensorkeep/status.h"

namespace tensorkeep::rpc {

// grpc.health.v1.Health and nothing else, in plain text and without a token, as the kubelet's
// probes have neither. The service "" is SERVING for as long as this lives, and "ready" is while
// the node does its work. Thread-safe.
class HealthServer {
 public:
  static constexpr const char* kReadyService = "ready";

  // `address` is "host:port". It starts as not ready.
  static absl::StatusOr<std::unique_ptr<HealthServer>> Start(const std::string& address);
  virtual ~HealthServer() = default;

  virtual const std::string& address() const = 0;
  virtual void SetReady(bool ready) = 0;
};

}  // namespace tensorkeep::rpc
