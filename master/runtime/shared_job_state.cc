#include "master/runtime/shared_job_state.h"

namespace tensorkeep::master {

void SharedJobState::Post(const Event& event) {
  const std::lock_guard lock(mutex_);
  const Phase before = state_.phase();
  bool answer_all = false;
  for (Action& action : state_.Handle(event)) {
    if (const auto* answer = std::get_if<action::AnswerWorker>(&action)) {
      answer_all |= answer->worker == action::AnswerWorker::kAll;
      const auto [first, last] = waiting_calls_.equal_range(answer->worker);
      for (auto call = first; call != last; ++call) call->second->notify_one();
    } else {
      pending_.push_back(std::move(action));
    }
  }
  if (answer_all || state_.phase() != before) {
    for (const auto& [worker, call] : waiting_calls_) call->notify_one();
  }
  if (!pending_.empty() || state_.phase() != driver_phase_) driver_needed_.notify_one();
}

Actions SharedJobState::TakeActions(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  driver_needed_.wait_for(lock, absl::ToChronoNanoseconds(timeout),
                          [this] { return !pending_.empty() || state_.phase() != driver_phase_; });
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
  std::unique_lock lock(mutex_);
  std::condition_variable answered;
  const auto call = waiting_calls_.emplace(worker, &answered);
  answered.wait_until(lock, absl::ToChronoTime(deadline), [&] { return ready(state_); });
  waiting_calls_.erase(call);
}

}  // namespace tensorkeep::master
