#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "core/model_config.h"
#include "master/state/evaluation_queue.h"
#include "master/state/job_events.h"
#include "master/state/progress.h"
#include "master/state/task_plan.h"
#include "master/state/task_queue.h"

namespace tensorkeep::master {

// The part of a job's state that is about tasks: who runs which, and what they have come to.
class JobTasks {
 public:
  JobTasks(const TaskPlan& plan, Objective objective, const TaskPosition& position);

  // Every shard has reached this version. In async mode, running tasks may have taken them further.
  Version version() const;
  // The same, with the pushes that were made beside the tasks as far as `ShardsReached` has told.
  Version version_with_other_pushes() const;
  void ShardsReached(Version version);
  // The earliest version at which holding back leases can make the shards stop.
  Version earliest_barrier() const;

  bool trained() const { return training_.finished(); }
  int64_t pending_evaluations() const { return evaluations_.size(); }
  Progress progress() const;

  const TaskPlan& plan() const { return plan_; }
  bool is_last_leased() const { return training_.all_leased(); }

  std::optional<TaskId> TaskOf(int32_t worker) const;  // The first that it holds.
  std::vector<TaskId> TasksOf(int32_t worker) const;
  // Whether the worker has asked for a task, and has none yet.
  bool IsIdle(int32_t worker) const { return idle_.contains(worker); }
  // Whether its task cannot go on until another has finished.
  bool IsBlocked(int32_t worker) const;
  // Whether the task that others may wait for has lost its worker.
  bool oldest_is_free() const { return training_.oldest_is_returned(); }

  void AddIdleWorker(int32_t worker);
  void RemoveIdleWorker(int32_t worker) { idle_.erase(worker); }  // For good.
  // Frees the task that the worker holds, if any, for the next to ask.
  void Return(int32_t worker);

  // Evaluates a checkpoint that is held, and has it released afterwards.
  void AddEvaluation(Version version);
  // The shards stay at this version. Evaluates it there, unless it has had its evaluation.
  void EndAt(Version version);
  const std::optional<Version>& end() const { return end_; }
  // Where a version that is being evaluated, or the end, is to be read.
  ReadAt StateAt(Version version) const;

  // Training stops at the version `barrier`: exactly in sync mode, and otherwise once the tasks
  // that were running then have finished.
  // Returns those who got a task, of the `workers` that the job has.
  std::vector<int32_t> LeaseToIdleWorkers(Version barrier, int64_t workers);

  // Gives a worker one more training task to read ahead, if that takes it from nobody.
  void LeaseAhead(int32_t worker, Version barrier, int64_t workers);

  // How many training tasks there are if `worker` ends training now. In sync mode that depends only
  // on its task, and not on how far the others have come.
  int64_t EarlyEnd(int32_t worker, std::optional<int64_t> says_it_holds) const;
  void Truncate(int64_t training_tasks) { training_.Truncate(training_tasks); }

  // Takes the report on a task that its worker holds, and says what to publish.
  absl::StatusOr<Actions> Finish(const event::TaskFinished& finished);
  void ScoresDelivered() { --undelivered_; }

 private:
  int64_t LeaseLimit(Version barrier) const;
  bool LeaseTraining(int32_t worker, Version barrier);
  bool LeaseEvaluation(int32_t worker, int64_t workers);
  Actions FinishTraining(const event::TaskFinished& finished);
  absl::StatusOr<Actions> FinishEvaluation(const event::TaskFinished& finished);

  TaskPlan plan_;
  std::set<int32_t> idle_;
  std::deque<int32_t> asked_;  // The idle workers in their order, among some that have left.

  TaskQueue training_;
  int64_t finished_batches_ = 0;
  int64_t other_pushes_ = 0;  // Never more than the true number, and 0 in sync mode.
  RecentMean loss_;
  int64_t loss_interval_ = 0;  // In versions.
  Version loss_reported_at_ = 0;

  EvaluationQueue evaluations_;
  std::map<Version, int64_t> held_;   // With the records that each has been trained on.
  std::optional<Version> evaluated_;  // The latest to have been queued.
  std::optional<Version> end_;
  int64_t undelivered_ = 0;  // Tasks' worth of scores.

  Progress progress_;
};

}  // namespace tensorkeep::master
