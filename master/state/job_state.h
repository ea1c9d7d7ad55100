#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "master/state/checkpoint_schedule.h"
#include "master/state/job_events.h"
#include "master/state/job_shape.h"
#include "master/state/job_tasks.h"
#include "master/state/ledger.h"
#include "master/state/progress.h"
#include "master/state/rendezvous.h"
#include "master/state/script.h"
#include "master/state/supervisor.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// Training waits rather than start another evaluation, as each holds a checkpoint on disk.
inline constexpr int64_t kMaxPendingEvaluations = 2;
// A task fails the job at this many errors or timeouts.
inline constexpr int32_t kMaxTaskErrors = 3;

// In the order that a job passes through them. The last checkpoint may begin during kEvaluating.
enum class Phase : uint8_t {
  kStarting,
  kServing,
  kTraining,
  kEvaluating,
  kSaving,
  kDigesting,
  kEnded
};

// All of the master's decisions for one incarnation of a job. It does no I/O and reads no clock:
// the same events always give the same actions. Events from nodes may be repeated or late; those
// that no longer apply change nothing.
class JobState {
 public:
  explicit JobState(JobShape shape);

  Actions Handle(const Event& event);

  Phase phase() const { return phase_; }
  bool interrupted() const { return stop_ > Stop::kToSettle; }
  Progress progress() const;
  const JobOutcome& outcome() const { return outcome_; }  // Final once the job has ended.
  // Once the job has ended, it shows the nodes as they will be when they have gone.
  JobStatus status() const;
  JobPast past() const;

  // The task that the worker should be running.
  std::optional<TaskId> TaskOf(int32_t worker) const;
  // Where the version of an evaluation task is to be read.
  ReadAt StateAt(Version version) const { return tasks_.value().StateAt(version); }
  // Whether the worker will get no further task, or the shard may exit.
  bool IsDismissed(launcher::NodeId node) const;
  bool IsDismissed(const event::ShardLaunch& from) const;
  bool Serves(const event::ShardLaunch& from) const;
  bool WasLaunched(int32_t worker) const { return nodes_.WasLaunched(worker); }

  // Why such a request would change nothing.
  absl::Status Check(const event::ScaleRequested& request) const;
  absl::Status Check(const event::RestartRequested& request) const;

  // For a script's workers.
  const Script& script() const { return script_; }
  RunState StateOf(const std::string& run) const;
  absl::Status Check(const StageRequest& request) const;
  // The task that the request would finish.
  std::optional<Task> ReportedTask(const StageRequest& request) const;
  absl::StatusOr<StageReply> ReplyTo(const StageCall& call) const;
  absl::StatusOr<GroupPlace> ReplyTo(const GroupRequest& request) const;
  // Whether the shards hold the whole model at a version that they have frozen.
  absl::Status CheckMaySave(Version version) const;

 private:
  enum class Stop : uint8_t { kNone, kToSettle, kPreempted, kByOwner };
  enum class ModelCheck : uint8_t { kOwed, kRunning, kOver };

  struct Strikes {
    int32_t errors = 0;
    int32_t deaths = 0;
  };

  // A worker that the job did not launch.
  struct Guest {
    absl::Duration silent;
    absl::Duration busy;
  };

  // Tasks, checkpoints and the job's end, in job_state.cc.
  void On(const event::Created& created);
  void On(const event::Surveyed& surveyed);
  void On(const event::TaskWanted& wanted);
  void On(const event::TaskFinished& finished);
  void On(const event::TaskFailed& failed);
  void On(const event::CheckpointFrozen& frozen);
  void On(const event::CheckpointCommitted& committed);
  void On(const event::CheckpointFailed& failed);
  void On(const event::CheckpointWarned& warned);
  void On(const event::ScoresDelivered& delivered);
  void On(const event::ModelChecked& checked);
  void On(const event::DigestComputed& computed);
  void On(const event::ActionFailed& failed);
  void On(const event::Interrupted& interrupted);

  bool leasing() const { return tasks_ && phase_ < Phase::kSaving; }
  const TaskPlan& plan() const { return tasks_.value().plan(); }
  int64_t worker_count() const { return nodes_.worker_count() + std::ssize(guests_); }
  Version Barrier() const;
  Version version() const { return tasks_ ? tasks_->version() : heard_version_; }
  // What the checkpoints' schedule goes by.
  Version shards_version() const {
    return tasks_ ? tasks_->version_with_other_pushes() : heard_version_;
  }
  bool has_unsaved_work() const;
  void BeginStop(Stop stop);
  void BeginSaving();
  void Advance();
  void AdvancePhase();
  std::optional<Round> DueRound() const;
  void EndStopped();
  void Succeed(const char* reason, const std::string& message);
  void Fail(const char* reason, absl::Status error,
            std::optional<launcher::NodeId> culprit = std::nullopt);

  // The nodes' comings and goings, in job_state_nodes.cc.
  void On(const event::NodeStarted& started);
  void On(const event::NodeExited& exited);
  void On(const event::ShardRegistered& registered);
  void On(const event::ShardHeard& heard);
  void On(const event::WorkerHeard& heard);
  void On(const event::LogLost& lost);
  void On(const event::ScaleRequested& request);
  void On(const event::RestartRequested& request);
  void On(const event::TimePassed& passed);

  void ShardLeft(int32_t shard, const Departure& departure);
  void WorkerLeft(int32_t worker, const Departure& departure);
  void EndIfNoWorkerIsLeft(std::optional<launcher::NodeId> last = std::nullopt);
  void EndWorkers(std::optional<launcher::NodeId> last);
  // Frees the worker's task, and fails the job if that task has failed too often.
  void Strike(int32_t worker, int32_t Strikes::*kind, const absl::Status& cause);
  void ReplaceShardAfterCheckpoint(int32_t shard);
  void Scale();
  // Whether the worker's time for a task is running.
  bool IsBusy(int32_t worker) const;
  void WatchTasks(absl::Duration elapsed);
  void FreeAWorker();
  void WatchPending();
  // Takes back what a worker that has gone was holding.
  void Forget(int32_t worker);
  // One that is `excused` does not count towards the limit.
  void RollBack(const std::string& cause, bool excused = false);

  // A script's stages, in job_state_script.cc.
  void On(const StageRequest& request);
  void On(const GroupRequest& request);
  void On(const event::MetricsPublished& published);

  absl::Status Check(const StageCall& call) const;
  void ResumeScript(const Survey& shards);
  // Declares the stage if it is new. True if it is unfinished.
  bool Reach(const StageCall& call);
  void BeginStage(const TaskPosition& position);
  void EndStageIfDone();
  void DropSlots();
  bool all_reduces() const;
  // Whether the shards have the group's dense state, and no step is under way.
  bool GroupIsAtRest() const;
  void AdvanceGroup();
  void DecideOnSaving();
  void WatchScript(absl::Duration elapsed);

  JobShape shape_;
  Ledger ledger_;
  Supervisor nodes_;
  Phase phase_ = Phase::kStarting;
  bool surveying_ = false;
  Stop stop_ = Stop::kNone;
  int32_t workers_;
  Version heard_version_;  // The highest of any shard that served.
  absl::Duration load_time_;

  std::optional<JobTasks> tasks_;  // Of the plan, or of a script's unfinished stage.
  std::map<TaskId, Strikes> strikes_;

  Script script_;
  Version reported_version_ = 0;                         // The highest in the stage's reports.
  std::set<std::pair<std::string, int32_t>> published_;  // Runs and stages.
  std::map<int32_t, Guest> guests_;
  Rendezvous group_;
  Version stored_version_ = 0;  // The last whose dense state the group gave the shards.
  std::optional<Version> decided_step_;
  std::optional<Version> saving_step_;

  ModelCheck model_check_;
  CheckpointSchedule checkpoints_;
  bool last_checkpoint_owed_;
  bool round_is_last_ = false;
  bool shard_lost_in_round_ = false;
  bool rollback_counts_ = false;

  JobOutcome outcome_;
};

}  // namespace tensorkeep::master
