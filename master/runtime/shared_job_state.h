#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "master/state/job_state.h"

namespace tensorkeep::master {

// A JobState behind a lock. Any thread posts events, and they take effect at once, so a worker's
// call is answered on its own thread. One thread, the driver's, takes the actions.
class SharedJobState {
 public:
  explicit SharedJobState(JobShape shape) : state_(std::move(shape)) {}

  void Post(const Event& event);

  // The actions decided since the last call. Waits up to `timeout` for some, or for a new phase.
  Actions TakeActions(absl::Duration timeout);

  // The worker's task. Empty if it has none at the deadline, or if it is dismissed.
  std::optional<TaskId> AwaitTask(int32_t worker, absl::Time deadline);

  // Waits for `ready`, which is asked again whenever there is news for the worker.
  void Await(int32_t worker, absl::Time deadline, absl::FunctionRef<bool(const JobState&)> ready);

  // Returns a copy of `read(state)`.
  template <class Reader>
  auto Read(Reader read) const {
    const std::lock_guard lock(mutex_);
    return std::invoke(read, state_);
  }

 private:
  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable driver_needed_;
  // By worker, so that a lease wakes one call and not a thousand.
  std::multimap<int32_t, std::condition_variable*> waiting_calls_;
  JobState state_;
  Actions pending_;
  Phase driver_phase_ = Phase::kStarting;  // When TakeActions last returned.
};

}  // namespace tensorkeep::master
