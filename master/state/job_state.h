#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>

#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/job_facts.h"
#include "master/state/job_shape.h"
#include "master/state/lifecycle.h"
#include "master/state/nodes/external_workers.h"
#include "master/state/nodes/shard_move.h"
#include "master/state/nodes/shard_supervisor.h"
#include "master/state/nodes/worker_supervisor.h"
#include "master/state/progress.h"
#include "master/state/rounds/checkpoint_rounds.h"
#include "master/state/stages/stage_runner.h"
#include "master/state/tasks/job_tasks.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// All of the master's decisions for one incarnation of a job. It does no I/O and reads no clock:
// the same events always give the same actions. Events from nodes may be repeated or late; those
// that no longer apply change nothing.
//
// The decisions are made by its parts, each a state machine of its own. A part sees the others only
// as JobFacts, and writes only to Decisions; the one exception is that StageRunner drives the tasks
// of its stage. JobState routes each event to the parts that it concerns, and hands one part's
// answer to the next. To add a part, give it its events here and a turn in Advance.
class JobState {
 public:
  explicit JobState(JobShape shape);

  Actions Handle(const Event& event);

  Phase phase() const { return lifecycle_.phase(); }
  bool interrupted() const { return Facts().interrupted(); }
  const JobOutcome& outcome() const { return lifecycle_.outcome(); }  // Final once it has ended.
  Progress progress() const;
  // Once the job has ended, it shows the nodes as they will be when they have gone.
  JobStatus status() const;
  JobHistory past() const;

  // The task that the worker should be running.
  std::optional<TaskId> TaskOf(int32_t worker) const;
  // Whether the worker has just `held` tasks, which cannot start until others have been reported.
  bool WaitsForEarlierStep(int32_t worker, int32_t held) const;
  // Where the version of an evaluation task is to be read.
  ReadAt StateAt(Version version) const { return tasks_.value().StateAt(version); }
  // Whether the worker will get no further task, or the shard may exit.
  bool IsDismissed(launcher::NodeId node) const;
  bool IsDismissed(const event::ShardLaunch& from) const;
  bool Serves(const event::ShardLaunch& from) const;
  // Whether the process is in the pair of replicas that does not serve the job.
  bool IsOfOtherPair(int32_t replica) const { return PairOf(replica) != shards_.pair(); }
  absl::Status CheckLaunched(int32_t worker) const { return workers_.CheckLaunched(worker); }

  // Empty unless the job's tasks are those of an endless plan.
  std::optional<FeedPosition> feed_position() const;

  // Each says why its request would change nothing.
  absl::Status Check(const event::ScaleRequested& request) const;
  absl::Status Check(const event::RestartRequested& request) const;
  absl::Status Check(const event::ReshardRequested& request) const;
  absl::Status Check(const StageRequest& request) const;

  // What a script's workers are told.
  const Script& script() const { return stages_.script(); }
  RunState StateOf(const std::string& run) const;
  absl::StatusOr<StageReply> ReplyTo(const StageCall& call) const;
  absl::StatusOr<GroupPlace> ReplyTo(const GroupRequest& request) const;
  // The task that the request would finish.
  std::optional<Task> ReportedTask(const StageRequest& request) const;
  // Whether the shards hold the whole model at a version that they have frozen.
  absl::Status CheckMaySave(Version version) const { return stages_.CheckMaySave(version); }

 private:
  void On(const event::Created& created);
  void On(const event::Reconciled& reconciled);
  void On(const event::TimePassed& passed);
  void On(const event::Interrupted& interrupted);
  void On(const event::ModelChecked& checked);
  void On(const event::DigestComputed& computed);
  void On(const event::ActionFailed& failed);

  void On(const event::NodeStarted& started);
  void On(const event::NodeExited& exited);
  void On(const event::ShardRegistered& registered);
  void On(const event::ShardHeard& heard);
  void On(const event::ShardHungUp& hung_up);
  void On(const event::LogLost& lost);
  void On(const event::WorkerHeard& heard);
  void On(const event::ScaleRequested& request);
  void On(const event::RestartRequested& request);

  void On(const event::ReshardRequested& request);
  void On(const event::MoveProgressed& progressed);
  void On(const event::MoveReady& ready);
  void On(const event::MoveStopped& stopped);

  void On(const event::TaskWanted& wanted);
  void On(const event::TaskFinished& finished);
  void On(const event::TaskFailed& failed);
  void On(const event::ScoresDelivered& delivered);
  void On(const event::BestTagged& tagged);
  void On(const event::Fed& fed);
  void On(const event::FeedTold& told);
  void On(const event::FileAsked& asked);

  void On(const event::CheckpointFrozen& frozen);
  void On(const event::CheckpointCommitted& committed);
  void On(const event::CheckpointFailed& failed);
  void On(const event::CheckpointWarned& warned);

  void On(const StageRequest& request);
  void On(const GroupRequest& request);
  void On(const event::MetricsPublished& published);

  // Does whatever the last event has made possible.
  void Advance();
  void AdvancePhase();
  void AdvanceStop();

  // Steps that take several parts.
  void BeginStop(Stop stop);
  void BeginSaving();
  void SaveBeforeShardsLeave();
  void ScaleWorkers();
  void WorkerExited(const launcher::NodeExit& exit);
  void ForgetWorker(int32_t worker);
  void EndWorkers(std::optional<launcher::NodeId> last);
  void WatchTasks(absl::Duration elapsed);
  void WatchScript(absl::Duration elapsed);

  JobFacts Facts() const;
  // Whether a version is being saved to be evaluated.
  bool saving_to_evaluate() const;
  // The version at which training has to wait.
  Version Barrier() const;
  absl::Status Check(const StageCall& call) const;
  bool ended() const { return phase() == Phase::kEnded || decisions_.verdict(); }
  bool leasing() const { return tasks_ && phase() < Phase::kSaving; }
  int64_t worker_count() const { return workers_.ranks() + external_workers_.count(); }

  JobShape shape_;
  Decisions decisions_;

  Lifecycle lifecycle_;
  ShardSupervisor shards_;
  ShardMove move_;
  WorkerSupervisor workers_;
  ExternalWorkers external_workers_;
  std::optional<JobTasks> tasks_;  // Of the plan, or of a script's unfinished stage.
  CheckpointRounds rounds_;
  StageRunner stages_;
  int64_t finished_tasks_ = 0;
  std::optional<FeedStatus> following_;
};

}  // namespace tensorkeep::master
