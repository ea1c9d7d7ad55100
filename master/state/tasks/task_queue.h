#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "master/state/tasks/task_plan.h"

namespace tensorkeep::master {

// Leases the tasks numbered from 0, lowest first, to workers that finish theirs in that order. Its
// memory grows with the workers and not with the tasks.
class TaskQueue {
 public:
  // Passes over the tasks that are finished already, and takes those that were started as returned.
  explicit TaskQueue(int64_t task_count = 0, TaskPosition position = {});

  // Gives the lowest free task to `worker`, which holds none. False if none below `limit` is free.
  // A returned task goes out whatever the limit: others may be waiting for the rest of its push.
  bool Lease(int32_t worker, int64_t limit);

  // Gives `worker` the next new task, beside any that it holds. It gets none that was returned,
  // which those that it holds may be waiting for.
  bool LeaseAhead(int32_t worker, int64_t limit);

  // There will be no task from `count` on, apart from those that have been leased.
  void Truncate(int64_t count) { task_count_ = std::min(task_count_, std::max(count, next_)); }

  // Frees the tasks that `worker` holds, if any.
  void Return(int32_t worker);

  // Ends the first lease of `worker`, which holds a task.
  void Finish(int32_t worker);

  std::optional<int64_t> TaskOf(int32_t worker) const;  // The first that it holds.
  std::vector<int64_t> TasksOf(int32_t worker) const;

  // The lowest unfinished task: all before it are finished.
  int64_t oldest() const { return unfinished_.empty() ? next_ : *unfinished_.begin(); }
  const std::set<int64_t>& unfinished() const { return unfinished_; }  // Leased, or returned.
  bool oldest_is_returned() const { return returned_.contains(oldest()); }
  bool finished() const { return oldest() >= task_count_; }

  // The lowest task that has yet to be leased.
  int64_t next() const { return next_; }
  bool all_leased() const { return next_ >= task_count_; }
  int64_t task_count() const { return task_count_; }
  int64_t lease_count() const { return std::ssize(tasks_); }

 private:
  void PassFinished();

  int64_t task_count_;
  TaskRuns finished_ahead_;
  int64_t next_ = 0;
  std::map<int32_t, std::vector<int64_t>> tasks_;  // By worker.
  std::set<int64_t> unfinished_;                   // Below `next_`: leased, or returned.
  std::set<int64_t> returned_;
};

}  // namespace tensorkeep::master
