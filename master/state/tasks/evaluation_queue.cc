#include "master/state/tasks/evaluation_queue.h"

namespace tensorkeep::master {

void EvaluationQueue::Add(Version version) {
  pending_.push_back({version, TaskQueue(tasks_each_), metrics::MetricsAccumulator(objective_)});
}

bool EvaluationQueue::Lease(int32_t worker, int64_t limit) {
  for (Pending& pending : pending_) {
    if (pending.tasks.Lease(worker, limit)) return true;
  }
  return false;
}

absl::Status EvaluationQueue::Finish(int32_t worker,
                                     const std::optional<metrics::MetricsAccumulator>& metrics) {
  for (Pending& pending : pending_) {
    if (!pending.tasks.TaskOf(worker)) continue;
    if (metrics) TK_RETURN_IF_ERROR(pending.metrics.Merge(*metrics));
    pending.tasks.Finish(worker);
  }
  return absl::OkStatus();
}

std::optional<Evaluation> EvaluationQueue::TakeFinished() {
  if (empty() || !pending_.front().tasks.finished()) return std::nullopt;
  Evaluation finished = {pending_.front().version, pending_.front().metrics.Result()};
  pending_.pop_front();
  return finished;
}

std::optional<TaskId> EvaluationQueue::TaskOf(int32_t worker) const {
  for (const Pending& pending : pending_) {
    if (const std::optional<int64_t> index = pending.tasks.TaskOf(worker)) {
      return TaskId{TaskKind::kEvaluation, *index, pending.version};
    }
  }
  return std::nullopt;
}

int64_t EvaluationQueue::oldest() const { return empty() ? 0 : pending_.front().tasks.oldest(); }

void EvaluationQueue::Return(int32_t worker) {
  for (Pending& pending : pending_) pending.tasks.Return(worker);
}

int64_t EvaluationQueue::lease_count() const {
  int64_t count = 0;
  for (const Pending& pending : pending_) count += pending.tasks.lease_count();
  return count;
}

}  // namespace tensorkeep::master
