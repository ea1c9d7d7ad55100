#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "rpc/heartbeat.h"
#include "rpc/interruption.h"

namespace tensorkeep::worker {

// A built-in worker's heartbeats, through which its master can take a task back.
class TaskRecall {
 public:
  TaskRecall(const std::string& master_address, int32_t worker, const Credentials& credentials)
      : heartbeat_(
            master_address,
            [this, worker] {
              v1::HeartbeatRequest request;
              request.mutable_worker()->set_id(worker);
              request.mutable_worker()->set_task(running_);
              return request;
            },
            credentials,
            [this](const v1::HeartbeatRequest& request, const v1::HeartbeatReply& reply) {
              if (reply.holds_no_task()) recalled_ = request.worker().task();
            }) {}

  // Runs a task, whose calls end with CANCELLED once it has been taken back.
  void During(absl::FunctionRef<void()> task) {
    running_ = ++begun_;
    const rpc::Interruption interruption([this] { return recalled_ == begun_; });
    task();
    running_ = 0;
  }

 private:
  int64_t begun_ = 0;
  std::atomic<int64_t> running_ = 0;
  std::atomic<int64_t> recalled_ = 0;
  const rpc::Heartbeat heartbeat_;
};

}  // namespace tensorkeep::worker
