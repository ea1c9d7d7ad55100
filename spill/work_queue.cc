#include "spill/work_queue.h"

#include <absl/time/clock.h>

#include <utility>

namespace tensorkeep::spill {

void WorkQueue::Add(std::function<void()> task) {
  const base::MutexLock lock(mutex_);
  if (stopped_) return;
  tasks_.push_back(std::move(task));
  if (++added_ - ended_ > threads_.size() && threads_.size() < most_threads_) {
    threads_.emplace_back(&WorkQueue::Work, this);
  }
  task_added_.NotifyOne();
}

uint64_t WorkQueue::added() {
  const base::MutexLock lock(mutex_);
  return added_;
}

bool WorkQueue::Await(absl::Duration patience, absl::FunctionRef<bool(uint64_t)> is_over) {
  const base::MutexLock lock(mutex_);
  while (!stopped_ && !is_over(ended_)) {
    const auto has_news = [this, seen = ended_]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
      return stopped_ || ended_ != seen;
    };
    if (!task_ended_.Wait(mutex_, absl::Now() + patience, has_news)) return false;
  }
  return true;
}

void WorkQueue::Stop() {
  // Both end after the lock.
  std::deque<std::function<void()>> dropped;
  std::vector<std::jthread> threads;
  const base::MutexLock lock(mutex_);
  stopped_ = true;
  dropped.swap(tasks_);
  threads.swap(threads_);
  task_added_.NotifyAll();
  task_ended_.NotifyAll();
}

void WorkQueue::Work() {
  while (true) {
    std::function<void()> task;
    {
      const base::MutexLock lock(mutex_);
      task_added_.Wait(mutex_, [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        return stopped_ || !tasks_.empty();
      });
      if (stopped_) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    std::exchange(task, nullptr)();
    const base::MutexLock lock(mutex_);
    ++ended_;
    task_ended_.NotifyAll();
  }
}

}  // namespace tensorkeep::spill
