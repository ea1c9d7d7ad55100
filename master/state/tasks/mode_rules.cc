#include "master/state/tasks/mode_rules.h"

#include <algorithm>
#include <limits>

#include "core/push_id.h"
#include "master/state/job_facts.h"

namespace tensorkeep::master {
namespace {

class SyncRules final : public ModeRules {
 public:
  bool has_slots() const override { return true; }
  bool counts_other_pushes() const override { return false; }
  ReadAt ReadLive(Version version) const override { return ReadAt::Fixed(version); }

  int64_t BatchesPerTask(const Schedule&) const override { return 1; }
  int64_t BatchesPerVersion(const Schedule& schedule) const override {
    return schedule.batches_per_step;
  }

  TaskWork WorkOf(const TaskPlan& plan, int64_t task) const override {
    const int64_t per_step = plan.schedule().batches_per_step;
    const int64_t step = StepOf(plan, task);
    const int64_t remaining = plan.task_count(TaskKind::kTraining) - FirstTaskOf(plan, step);
    return StepSlot{.step = step,
                    .slot = static_cast<int32_t>(task % per_step),
                    .slot_count = static_cast<int32_t>(std::min(per_step, remaining))};
  }

  TaskPosition PositionAt(const TaskPlan& plan, const ShardPositions& shards) const override {
    const auto tasks_before = [&plan](Version version) {
      return version >= plan.last_version() ? plan.task_count(TaskKind::kTraining)
                                            : FirstTaskOf(plan, version);
    };
    return {.finished = {{0, tasks_before(shards.lowest)}},
            .started = tasks_before(shards.highest)};
  }

  int64_t FirstToWaitFor(const TaskPlan& plan, int64_t task) const override {
    return FirstTaskOf(plan, StepOf(plan, task) + 1);
  }

  // A worker that is one step ahead has read its records by the time that the step opens. One
  // further ahead would gain nothing, and its pull could outwait its deadline.
  int64_t LeaseLimit(const TaskPlan& plan, int64_t oldest, Version barrier) const override {
    return FirstTaskOf(plan, std::min(StepOf(plan, oldest) + 2, barrier));
  }

  // More than its share of a step would make the other workers wait for it.
  int64_t ShareOfWorker(const TaskPlan& plan, int64_t workers) const override {
    return (plan.schedule().batches_per_step + workers - 1) / workers;
  }

  int64_t AppliedBatches(const TaskQueue& tasks, int64_t /*finished*/) const override {
    return tasks.oldest();
  }

  std::optional<Version> PromisedVersion(const TaskPlan& plan,
                                         const TaskQueue& tasks) const override {
    if (tasks.next() == 0) return std::nullopt;
    return plan.VersionAfter(tasks.next() - 1) + 1;
  }

  // The end depends only on the worker's own task, and not on how far the others have come.
  int64_t EarlyEnd(const TaskPlan& plan, const TaskQueue& tasks, int32_t worker,
                   std::optional<int64_t> says_it_holds) const override {
    const int64_t oldest = tasks.oldest();
    const int64_t last =
        std::min(LeaseLimit(plan, oldest, kNever), plan.task_count(TaskKind::kTraining)) - 1;
    const int64_t claimed = std::max(oldest, std::min(says_it_holds.value_or(oldest), last));
    return LeaseLimit(plan, tasks.TaskOf(worker).value_or(claimed), kNever);
  }

 private:
  static Version StepOf(const TaskPlan& plan, int64_t task) {
    return plan.schedule().first_version + task / plan.schedule().batches_per_step;
  }

  static int64_t FirstTaskOf(const TaskPlan& plan, Version step) {
    return (step - plan.schedule().first_version) * plan.schedule().batches_per_step;
  }
};

class AsyncRules final : public ModeRules {
 public:
  bool has_slots() const override { return false; }
  bool counts_other_pushes() const override { return true; }
  // The shards serve an exact version only from a checkpoint.
  ReadAt ReadLive(Version version) const override { return ReadAt::Minimum(version); }

  int64_t BatchesPerTask(const Schedule& schedule) const override {
    return schedule.batches_per_task;
  }
  int64_t BatchesPerVersion(const Schedule&) const override { return 1; }

  TaskWork WorkOf(const TaskPlan& plan, int64_t task) const override {
    return TaskStream(plan.schedule().run, task);
  }

  // Any client's push moves the version, so only the streams tell what is done.
  TaskPosition PositionAt(const TaskPlan& plan, const ShardPositions& shards) const override {
    const StreamId lowest = TaskStream(plan.schedule().run, 0);
    const StreamId highest =
        TaskStream(plan.schedule().run, plan.task_count(TaskKind::kTraining) - 1);
    TaskPosition position;
    for (const auto& [first, last] : shards.closed) {
      if (last < lowest || first > highest) continue;
      position.finished.emplace(std::max(first, lowest) - lowest,
                                std::min(last, highest) - lowest + 1);
    }
    for (const StreamId stream : shards.open) {
      if (stream < lowest || stream > highest) continue;
      position.started = static_cast<int64_t>(stream - lowest) + 1;
    }
    return position;
  }

  int64_t FirstToWaitFor(const TaskPlan&, int64_t /*task*/) const override {
    return std::numeric_limits<int64_t>::max();
  }

  int64_t LeaseLimit(const TaskPlan& plan, int64_t /*oldest*/, Version /*barrier*/) const override {
    return plan.task_count(TaskKind::kTraining);
  }

  // One task to run, and one to read ahead.
  int64_t ShareOfWorker(const TaskPlan&, int64_t /*workers*/) const override { return 2; }

  int64_t AppliedBatches(const TaskQueue&, int64_t finished) const override { return finished; }

  std::optional<Version> PromisedVersion(const TaskPlan&, const TaskQueue&) const override {
    return std::nullopt;
  }

  int64_t EarlyEnd(const TaskPlan&, const TaskQueue& tasks, int32_t /*worker*/,
                   std::optional<int64_t> /*says_it_holds*/) const override {
    return tasks.next();
  }
};

}  // namespace

const ModeRules& ModeRules::Of(Mode mode) {
  static constexpr SyncRules kSync{};
  static constexpr AsyncRules kAsync{};
  if (mode == Mode::kSync) return kSync;
  return kAsync;
}

}  // namespace tensorkeep::master
