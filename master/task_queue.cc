#include "master/task_queue.h"

#include <algorithm>
#include <utility>

namespace tensorkeep {

TaskQueue::TaskQueue(int64_t task_count, TaskPosition position)
    : task_count_(task_count), finished_ahead_(std::move(position.finished)) {
  for (PassFinished(); next_ < position.started; ++next_, PassFinished()) returned_.insert(next_);
  unfinished_ = returned_;
}

bool TaskQueue::Lease(int32_t worker, int64_t limit) {
  if (!returned_.empty()) {
    tasks_[worker] = returned_.extract(returned_.begin()).value();
    return true;
  }
  if (next_ >= std::min(limit, task_count_)) return false;
  tasks_[worker] = next_;
  unfinished_.insert(next_++);
  PassFinished();
  return true;
}

void TaskQueue::Return(int32_t worker) {
  if (const auto lease = tasks_.extract(worker)) returned_.insert(lease.mapped());
}

void TaskQueue::Finish(int32_t worker) { unfinished_.erase(tasks_.extract(worker).mapped()); }

std::optional<int64_t> TaskQueue::TaskOf(int32_t worker) const {
  const auto found = tasks_.find(worker);
  return found == tasks_.end() ? std::nullopt : std::optional(found->second);
}

void TaskQueue::PassFinished() {
  while (const auto run = finished_ahead_.extract(next_)) next_ = run.mapped();
}

}  // namespace tensorkeep
