#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "base/mutex.h"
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
    const base::MutexLock lock(mutex_);
    return std::invoke(read, state_);
  }

 private:
  bool DriverIsNeeded() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable base::Mutex mutex_;
  base::CondVar driver_needed_;
  // By worker, so that a lease wakes one call and not a thousand.
  std::multimap<int32_t, base::CondVar*> waiting_calls_ ABSL_GUARDED_BY(mutex_);
  JobState state_ ABSL_GUARDED_BY(mutex_);
  Actions pending_ ABSL_GUARDED_BY(mutex_);
  Phase driver_phase_ ABSL_GUARDED_BY(mutex_) =
      Phase::kStarting;  // When TakeActions last returned.
};

}  // namespace tensorkeep::master
