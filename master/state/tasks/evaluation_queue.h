#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "core/model_config.h"
#include "master/state/tasks/task_plan.h"
#include "master/state/tasks/task_queue.h"
#include "metrics/accumulator.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

struct Evaluation {
  Version version = 0;
  metrics::Metrics metrics;
};

// The evaluations under way. Each has tasks and metrics of its own, so no report can count for
// another version. They are served, and come out, in the order that they were added.
class EvaluationQueue {
 public:
  EvaluationQueue(int64_t tasks_each, Objective objective)
      : tasks_each_(tasks_each), objective_(objective) {}

  void Add(Version version);

  // Gives a task to `worker`, which holds none. False if none numbered below `limit` is free.
  bool Lease(int32_t worker, int64_t limit);

  // Ends the lease of `worker`, which holds a task. An error changes nothing.
  absl::Status Finish(int32_t worker, const std::optional<metrics::MetricsAccumulator>& metrics);

  // Frees the task that `worker` holds, if any.
  void Return(int32_t worker);

  // Removes the first evaluation, if all of its tasks have finished.
  std::optional<Evaluation> TakeFinished();

  std::optional<TaskId> TaskOf(int32_t worker) const;

  // The first evaluation's lowest unfinished task, or 0 if there is no evaluation.
  int64_t oldest() const;

  int64_t lease_count() const;
  int64_t size() const { return std::ssize(pending_); }
  bool empty() const { return pending_.empty(); }

 private:
  struct Pending {
    Version version;
    TaskQueue tasks;
    metrics::MetricsAccumulator metrics;
  };

  int64_t tasks_each_;
  Objective objective_;
  std::deque<Pending> pending_;
};

}  // namespace tensorkeep::master
