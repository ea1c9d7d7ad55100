#pragma once

#include <absl/cleanup/cleanup.h>
#include <absl/functional/function_ref.h>

#include <algorithm>
#include <deque>
#include <span>
#include <vector>

#include "base/mutex.h"

namespace tensorkeep::ps {

// Has the thread at the head of a queue do the work of those behind it, so that they share one
// lock, one write and one sync. A thread that finds the queue empty waits for nobody. Thread-safe.
template <class Request>
class Combiner {
 public:
  using Serve = absl::FunctionRef<void(std::span<Request* const>)>;

  // Returns once some thread's `serve` has had `request`. Requests are served in their order.
  void Run(Request& request, Serve serve) {
    Waiter own{&request};
    const std::vector<Request*> taken = AwaitTurn(own);
    if (taken.empty()) return;
    const absl::Cleanup release = [&] { Release(taken.size()); };
    serve(taken);
  }

 private:
  // Bounds how long the head's own caller waits for the others' work.
  static constexpr size_t kMostAtOnce = 64;

  struct Waiter {
    Request* request;
    bool served = false;
    base::CondVar changed;
  };

  // Empty if another thread has served it.
  std::vector<Request*> AwaitTurn(Waiter& own) {
    std::vector<Request*> taken;
    taken.reserve(kMostAtOnce);  // Nothing may throw while others count on this thread.
    const base::MutexLock lock(mutex_);
    queue_.push_back(&own);
    own.changed.Wait(mutex_, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return own.served || queue_.front() == &own;
    });
    const size_t count = own.served ? 0 : std::min(queue_.size(), kMostAtOnce);
    for (size_t i = 0; i < count; ++i) taken.push_back(queue_[i]->request);
    return taken;
  }

  void Release(size_t count) {
    const base::MutexLock lock(mutex_);
    for (; count > 0; --count, queue_.pop_front()) {
      queue_.front()->served = true;
      queue_.front()->changed.NotifyAll();
    }
    if (!queue_.empty()) queue_.front()->changed.NotifyAll();
  }

  base::Mutex mutex_;
  std::deque<Waiter*> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::ps
