#include "master/state/tasks/task_queue.h"

#include <algorithm>
#include <utility>

namespace tensorkeep::master {

TaskQueue::TaskQueue(int64_t task_count, TaskPosition position)
    : task_count_(task_count), finished_ahead_(std::move(position.finished)) {
  for (PassFinished(); next_ < position.started; ++next_, PassFinished()) returned_.insert(next_);
  unfinished_ = returned_;
}

bool TaskQueue::Lease(int32_t worker, int64_t limit) {
  if (returned_.empty()) return LeaseAhead(worker, limit);
  tasks_[worker] = {returned_.extract(returned_.begin()).value()};
  return true;
}

bool TaskQueue::LeaseAhead(int32_t worker, int64_t limit) {
  if (!returned_.empty() || next_ >= std::min(limit, task_count_)) return false;
  tasks_[worker].push_back(next_);
  unfinished_.insert(next_++);
  PassFinished();
  return true;
}

void TaskQueue::Return(int32_t worker) {
  if (const auto held = tasks_.extract(worker))
    returned_.insert(held.mapped().begin(), held.mapped().end());
}

void TaskQueue::Finish(int32_t worker) {
  std::vector<int64_t>& held = tasks_.at(worker);
  unfinished_.erase(held.front());
  held.erase(held.begin());
  if (held.empty()) tasks_.erase(worker);
}

std::optional<int64_t> TaskQueue::TaskOf(int32_t worker) const {
  const auto found = tasks_.find(worker);
  return found == tasks_.end() ? std::nullopt : std::optional(found->second.front());
}

std::vector<int64_t> TaskQueue::TasksOf(int32_t worker) const {
  const auto found = tasks_.find(worker);
  return found == tasks_.end() ? std::vector<int64_t>() : found->second;
}

void TaskQueue::PassFinished() {
  while (const auto run = finished_ahead_.extract(next_)) next_ = run.mapped();
}

}  // namespace tensorkeep::master
