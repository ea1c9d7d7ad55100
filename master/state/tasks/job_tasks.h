#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/model_config.h"
#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/progress.h"
#include "master/state/tasks/early_stopping.h"
#include "master/state/tasks/evaluation_queue.h"
#include "master/state/tasks/supply.h"
#include "master/state/tasks/task_plan.h"
#include "master/state/tasks/task_queue.h"

namespace tensorkeep::master {

// A task fails the job at this many errors or timeouts.
inline constexpr int32_t kMaxTaskErrors = 3;

// When the holder of a task is given up on, and when the task is.
struct TaskPolicy {
  // When a worker's time for a task runs.
  enum class Timer : uint8_t {
    kUnlessIdle,    // A built-in worker does nothing but tasks.
    kWhileHolding,  // Between its tasks a script may do as it likes.
    kOff,
  };

  Timer timer = Timer::kUnlessIdle;
  int32_t max_deaths = 0;      // Of the workers that held one task.
  bool may_roll_back = false;  // To make a checkpoint again that an evaluation cannot read.
  EarlyStopping::Start early_stopping;
};

// The tasks of a job's plan, or of one stage of a script: who runs which, how often each has
// failed, and what they have come to.
class JobTasks {
 public:
  JobTasks(const TaskPlan& plan, Objective objective, const TaskPosition& position,
           const TaskPolicy& policy = {});

  // Every shard has reached this version. In async mode, running tasks may have taken them further.
  Version version() const;
  // Also counts the pushes that were made beside the tasks, as far as ShardsReached has told.
  Version version_with_other_pushes() const;
  void ShardsReached(Version version);
  // The earliest version at which holding back leases can make the shards stop.
  Version earliest_barrier() const;
  // The barrier that keeps every worker from waiting in a later step. kNever if there are no steps.
  Version step_barrier() const;

  bool trained() const { return training_.finished(); }
  // Whether no evaluation is left, not even that of the end.
  bool evaluated() const;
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
  // Whether the worker's time for a task is running.
  bool IsBusy(int32_t worker) const;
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
  // Training is over. If other pushes may still move the version, and a last checkpoint will shut
  // them out, the end is left for that checkpoint to tell.
  void EndTraining(bool last_checkpoint_follows);
  const std::optional<Version>& end() const { return end_; }
  // Where a version that is being evaluated, or the end, is to be read.
  ReadAt StateAt(Version version) const;

  // Training stops at the version `barrier`: exactly in sync mode, and otherwise once the tasks
  // that were running then have finished.
  // Returns those who got a task, of the `workers` that the job has.
  std::vector<int32_t> LeaseToIdleWorkers(Version barrier, int64_t workers);

  // Gives a worker one more training task to read ahead, if that takes it from nobody.
  void LeaseAhead(int32_t worker, Version barrier, int64_t workers);

  // How many training tasks there are if `worker` ends training now.
  int64_t EarlyEnd(int32_t worker, std::optional<int64_t> says_it_holds) const;
  void Truncate(int64_t training_tasks) { training_.Truncate(training_tasks); }

  // These four do nothing unless the plan is endless.
  void Feed(const event::Fed& fed);
  void CheckpointBegan();
  void CheckpointCommitted();
  // Reports the loss now and then, as there is no end to take a share of.
  void Pass(absl::Duration elapsed, Decisions& decisions);
  // `saved` is the newest checkpoint's version.
  std::optional<FeedPosition> feed_position(Version saved) const;

  // Ends training with the step that has begun, if any is left after it.
  void StopEarly();
  bool stopped_early() const { return stopped_early_ && trained(); }
  const EarlyStopping& early_stopping() const { return early_stopping_; }
  // Whether early stopping has yet to act on an evaluation.
  bool awaits_judgement() const;
  // Whether training has ended at a version that early stopping has not seen. True only once.
  bool TakeUnjudgedEnd();
  void BestTagged() { early_stopping_.Tagged(); }

  // Takes the report on a task that its worker holds. An error changes nothing.
  absl::Status Finish(const event::TaskFinished& finished, Decisions& decisions);
  // Frees a task that its worker holds and could not do. A timeout is not held against the task if
  // it was blocked, or the shards were `hindered` from taking its pushes.
  void Fail(const event::TaskFailed& failed, bool hindered, Decisions& decisions);
  // Holds against the worker's task, if it has one, that the worker has died or was `stuck`.
  void BlameDeath(int32_t worker, bool stuck, const std::string& cause, Decisions& decisions);
  void ScoresDelivered() { --undelivered_; }

 private:
  struct Failures {
    int32_t errors = 0;
    int32_t deaths = 0;
  };

  // Frees the worker's task, and ends the job if that task has failed too often.
  void CountFailure(int32_t worker, int32_t Failures::*kind, const absl::Status& cause,
                    Decisions& decisions);
  int64_t LeaseLimit(Version barrier) const;
  bool LeaseTraining(int32_t worker, Version barrier);
  bool LeaseEvaluation(int32_t worker, int64_t workers);
  void FinishTraining(const event::TaskFinished& finished, Decisions& decisions);
  absl::Status FinishEvaluation(const event::TaskFinished& finished, Decisions& decisions);

  TaskPlan plan_;
  TaskPolicy policy_;
  std::map<TaskId, Failures> failures_;  // Of the unfinished tasks.
  std::set<int32_t> idle_;
  std::deque<int32_t> asked_;  // The idle workers in their order, among some that have left.

  TaskQueue training_;
  std::optional<Supply> supply_;  // Of an endless plan.
  absl::Duration until_loss_report_;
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

  EarlyStopping early_stopping_;
  bool stopped_early_ = false;
  bool end_judged_ = false;

  Progress progress_;
};

}  // namespace tensorkeep::master
