#pragma once

#include <memory>
#include <stop_token>
#include <vector>

#include "rpc/transport.h"

namespace tensorkeep::rpc {

// Carries calls through shared memory. A call goes to `fallback` instead if its server has not
// invited this client, or hangs up before it has read any of the call.
class LocalTransport final : public Transport {
 public:
  LocalTransport(absl::Time deadline, std::stop_token stop, Transport& fallback);
  ~LocalTransport() override;

  void Start(Call& call) override;
  bool busy() const override { return !runners_.empty(); }
  void Advance(absl::Time until) override;
  void Cancel() override;

 private:
  class Runner;

  void EndAll(const absl::Status& status);

  const absl::Time deadline_;
  const std::stop_token stop_;
  Transport& fallback_;
  std::vector<std::unique_ptr<Runner>> runners_;
};

}  // namespace tensorkeep::rpc
