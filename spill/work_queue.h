#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "base/mutex.h"

namespace tensorkeep::spill {

// Starts tasks in order, on threads that may wait for a disk, as TBB's must not. They are made as
// they are needed. Thread-safe.
class WorkQueue {
 public:
  explicit WorkQueue(size_t most_threads) : most_threads_(most_threads) {}
  WorkQueue(const WorkQueue&) = delete;
  WorkQueue& operator=(const WorkQueue&) = delete;
  ~WorkQueue() { Stop(); }

  void Add(std::function<void()> task);
  uint64_t added();

  // Waits until `is_over`, which gets how many tasks have ended, and is asked after each. False if
  // none ends for `patience`.
  bool Await(absl::Duration patience, absl::FunctionRef<bool(uint64_t)> is_over);

  // Waits for the tasks that have started, drops the others, and ends all waits.
  void Stop();

 private:
  void Work();

  const size_t most_threads_;
  base::Mutex mutex_;
  base::CondVar task_added_;
  base::CondVar task_ended_;
  std::deque<std::function<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
  uint64_t added_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t ended_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensorkeep::spill
