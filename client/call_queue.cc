#include "client/call_queue.h"

#include <utility>

namespace tensorkeep::client {

std::future<CallQueue::Result> CallQueue::Add(std::function<Result()> call) {
  const base::MutexLock lock(mutex_);
  changed_.Wait(mutex_,
                [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return calls_.size() < kCapacity; });
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
  }
  ++added_;
  changed_.NotifyAll();
  return calls_.emplace_back(std::move(call)).get_future();
}

void CallQueue::Drain() {
  const base::MutexLock lock(mutex_);
  const size_t last = added_;
  changed_.Wait(mutex_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return finished_ >= last; });
}

std::packaged_task<CallQueue::Result()> CallQueue::TakeNext(const std::stop_token& stop) {
  const base::MutexLock lock(mutex_);
  const auto has_call = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return !calls_.empty(); };
  if (!changed_.Wait(mutex_, absl::InfiniteFuture(), has_call, stop)) return {};
  std::packaged_task<Result()> call = std::move(calls_.front());
  calls_.pop_front();
  return call;
}

void CallQueue::Serve(const std::stop_token& stop) {
  for (auto call = TakeNext(stop); call.valid(); call = TakeNext(stop)) {
    std::exchange(call, {})();  // Frees the call's memory before the wait for the next.
    const base::MutexLock lock(mutex_);
    ++finished_;
    changed_.NotifyAll();
  }
}

}  // namespace tensorkeep::client
