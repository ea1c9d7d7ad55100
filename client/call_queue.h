#pragma once

#include <deque>
#include <functional>
#include <future>
#include <thread>

#include "base/mutex.h"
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
  // Waits for a call. The result is not valid() after a request to stop.
  std::packaged_task<Result()> TakeNext(const std::stop_token& stop);

  base::Mutex mutex_;
  base::CondVar changed_;
  std::deque<std::packaged_task<Result()>> calls_ ABSL_GUARDED_BY(mutex_);
  size_t added_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t finished_ ABSL_GUARDED_BY(mutex_) = 0;
  std::jthread thread_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::client
