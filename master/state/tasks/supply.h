#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "master/state/feed_status.h"
#include "master/state/tasks/task_plan.h"
#include "master/state/tasks/task_queue.h"

namespace tensorkeep::master {

// Which tasks of an endless plan have their records, and which a checkpoint holds.
class Supply {
 public:
  Supply(const TaskPlan& plan, const TaskPosition& start) : plan_(plan) {
    for (const auto& [first, end] : start.finished) {
      if (end > first) resumed_[plan.BatchesBefore(first)] = plan.BatchesBefore(end);
    }
  }

  void Grow(int64_t batches) { tasks_ = batches / plan_.BatchesBefore(1); }
  // Empty until the Feed has begun.
  const std::optional<int64_t>& tasks() const { return tasks_; }

  void CheckpointBegan(const TaskQueue& queue) { saving_ = Finished(queue); }
  void CheckpointCommitted() { saved_ = saving_; }

  // `all_saved`: the shards have had no push since their checkpoint.
  FeedPosition PositionOf(const TaskQueue& queue, bool all_saved) const {
    return {plan_.VersionAfter(0),
            plan_.schedule().batch_size,
            plan_.unit(),
            all_saved ? Finished(queue) : saved_,
            Finished(queue),
            std::max(plan_.BatchesBefore(queue.next()),
                     resumed_.empty() ? 0 : resumed_.rbegin()->second),
            resumed_};
  }

 private:
  int64_t Finished(const TaskQueue& queue) const {
    return plan_.BatchesBefore(queue.oldest()) / plan_.unit() * plan_.unit();
  }

  TaskPlan plan_;
  TaskRuns resumed_;  // In minibatches, as are `saving_` and `saved_`.
  std::optional<int64_t> tasks_;
  int64_t saving_ = 0;
  int64_t saved_ = 0;
};

}  // namespace tensorkeep::master
