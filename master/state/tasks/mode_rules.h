#pragma once

#include <cstdint>
#include <optional>

#include "master/state/tasks/task_plan.h"
#include "master/state/tasks/task_queue.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

// How training tasks become versions, which is all that sync and async mode mean to the master's
// decisions. In sync mode a task is one slot of a step, and steps follow one another. In async mode
// it is a stream of pushes, each of which makes a version. Both strategies are stateless.
class ModeRules {
 public:
  static const ModeRules& Of(Mode mode);

  // Whether a push may stay on the shards as one slot of a step that is never finished.
  virtual bool has_slots() const = 0;
  // Whether pushes beside the tasks move the version too.
  virtual bool counts_other_pushes() const = 0;
  // How a version is read from shards that have stopped there, if no checkpoint of it is held.
  virtual ReadAt ReadLive(Version version) const = 0;

  // How a plan is cut. A task length of 0 leaves the choice to the plan.
  virtual int64_t BatchesPerTask(const Schedule& schedule) const = 0;
  virtual int64_t BatchesPerVersion(const Schedule& schedule) const = 0;
  virtual TaskWork WorkOf(const TaskPlan& plan, int64_t task) const = 0;
  virtual TaskPosition PositionAt(const TaskPlan& plan, const ShardPositions& shards) const = 0;

  // The lowest task that cannot go on until `task` has finished. It may lie beyond the plan.
  virtual int64_t FirstToWaitFor(const TaskPlan& plan, int64_t task) const = 0;
  // The first task that may not be leased while `oldest` is unfinished, if the shards are to stop
  // at the version `barrier`.
  virtual int64_t LeaseLimit(const TaskPlan& plan, int64_t oldest, Version barrier) const = 0;
  // How many tasks that could run at once one of `workers` may hold.
  virtual int64_t ShareOfWorker(const TaskPlan& plan, int64_t workers) const = 0;

  // How many of the `finished` minibatches count towards the version.
  virtual int64_t AppliedBatches(const TaskQueue& tasks, int64_t finished) const = 0;
  // The version that the leased tasks are bound to make. Empty if they bind the shards to none.
  virtual std::optional<Version> PromisedVersion(const TaskPlan& plan,
                                                 const TaskQueue& tasks) const = 0;
  // How many tasks there are if `worker` ends training now. `says_it_holds` is a task that it may
  // have from an earlier master.
  virtual int64_t EarlyEnd(const TaskPlan& plan, const TaskQueue& tasks, int32_t worker,
                           std::optional<int64_t> says_it_holds) const = 0;

 protected:
  ~ModeRules() = default;
};

}  // namespace tensorkeep::master
