#include "master/service/shared_job_state.h"

#include <absl/time/clock.h>

namespace tensorkeep::master {

void SharedJobState::Post(const Event& event) {
  const base::MutexLock lock(mutex_);
  const Phase before = state_.phase();
  bool answer_all = false;
  for (Action& action : state_.Handle(event)) {
    if (const auto* answer = std::get_if<action::AnswerWorker>(&action)) {
      answer_all |= answer->worker == action::AnswerWorker::kAll;
      const auto [first, last] = waiting_calls_.equal_range(answer->worker);
      for (auto call = first; call != last; ++call) call->second->NotifyAll();
    } else {
      pending_.push_back(std::move(action));
    }
  }
  if (answer_all || state_.phase() != before) {
    for (const auto& [worker, call] : waiting_calls_) call->NotifyAll();
  }
  if (DriverIsNeeded()) driver_needed_.NotifyAll();
}

bool SharedJobState::DriverIsNeeded() const {
  return !pending_.empty() || state_.phase() != driver_phase_;
}

Actions SharedJobState::TakeActions(absl::Duration timeout) {
  const base::MutexLock lock(mutex_);
  driver_needed_.Wait(mutex_, absl::Now() + timeout,
                      [this]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return DriverIsNeeded(); });
  driver_phase_ = state_.phase();
  return std::exchange(pending_, {});
}

std::optional<TaskId> SharedJobState::AwaitTask(int32_t worker, absl::Time deadline) {
  std::optional<TaskId> task;
  Await(worker, deadline, [&](const JobState& state) {
    task = state.TaskOf(worker);
    return task || state.IsDismissed(launcher::NodeId{launcher::Role::kWorker, worker});
  });
  return task;
}

void SharedJobState::Await(int32_t worker, absl::Time deadline,
                           absl::FunctionRef<bool(const JobState&)> ready) {
  const base::MutexLock lock(mutex_);
  base::CondVar answered;
  const auto call = waiting_calls_.emplace(worker, &answered);
  answered.Wait(mutex_, deadline,
                [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) { return ready(state_); });
  waiting_calls_.erase(call);
}

}  // namespace tensorkeep::master
