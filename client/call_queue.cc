#include "client/call_queue.h"

namespace tensorkeep::client {

std::future<CallQueue::Result> CallQueue::Add(std::function<Result()> call) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return calls_.size() < kCapacity; });
  if (!thread_.joinable()) {
    thread_ = std::jthread([this](const std::stop_token& stop) { Serve(stop); });
  }
  ++added_;
  changed_.notify_all();
  return calls_.emplace_back(std::move(call)).get_future();
}

void CallQueue::Drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this, last = added_] { return finished_ >= last; });
}

void CallQueue::Serve(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [&] { return !calls_.empty(); })) {
    std::packaged_task<Result()> call = std::move(calls_.front());
    calls_.pop_front();
    lock.unlock();
    call();
    lock.lock();
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace tensorkeep::client
