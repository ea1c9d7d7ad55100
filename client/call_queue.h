#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::client {

// Runs calls one after another on a thread of its own, which starts on first use. Thread-safe.
class CallQueue {
 public:
  using Result = absl::StatusOr<Version>;

  // Finishes the calls in the queue.
  ~CallQueue() { Drain(); }

  // Blocks while the queue is full.
  std::future<Result> Add(std::function<Result()> call);

  // Waits for the calls that have been added so far.
  void Drain();

 private:
  static constexpr size_t kCapacity = 4;

  void Serve(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::packaged_task<Result()>> calls_;
  size_t added_ = 0;
  size_t finished_ = 0;
  std::jthread thread_;
};

}  // namespace tensorkeep::client
