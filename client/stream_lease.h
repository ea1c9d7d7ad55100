#pragma once

#include <absl/time/time.h>

#include <memory>
#include <stop_token>
#include <thread>

#include "rpc/channel.h"
#include "tensorkeep/push_id.h"

namespace tensorkeep::client {

// A stream leased from the master, and renewed in the background for as long as this lives. So the
// stream of a client that has died is closed, and its half-delivered push holds no checkpoint up.
class StreamLease {
 public:
  static absl::StatusOr<std::unique_ptr<StreamLease>> Take(std::shared_ptr<rpc::Channel> master,
                                                           absl::Time deadline,
                                                           const std::stop_token& stop);
  StreamLease(std::shared_ptr<rpc::Channel> master, StreamId stream);

  StreamId stream() const { return stream_; }

  absl::Status Release(absl::Time deadline, const std::stop_token& stop);

 private:
  void Renew(const std::stop_token& stop) const;

  const std::shared_ptr<rpc::Channel> master_;
  const StreamId stream_;
  std::jthread renewer_;
};

}  // namespace tensorkeep::client
