// The part of JobState that is about its nodes' comings and goings.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "master/state/job_state.h"

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kPendingWhileStopping = absl::Seconds(20);
// Well within the time that a script's blocked call waits.
constexpr absl::Duration kPendingWhileOthersWait = absl::Seconds(90);

}  // namespace

bool JobState::IsDismissed(launcher::NodeId node) const {
  return phase_ == Phase::kEnded || !nodes_.IsWanted(node);
}

bool JobState::IsDismissed(const event::ShardLaunch& from) const {
  return !nodes_.IsCurrent(from) ||
         IsDismissed(launcher::NodeId{launcher::Role::kShard, from.shard});
}

bool JobState::Serves(const event::ShardLaunch& from) const {
  return phase_ != Phase::kEnded && nodes_.IsCurrent(from) && nodes_.Serves(from.shard);
}

absl::Status JobState::Check(const event::ScaleRequested& request) const {
  if (!shape_.plan && !shape_.success) {
    return absl::FailedPreconditionError("`cluster` launches no workers; start your own");
  }
  if (request.workers < 1 || request.workers > kMaxWorkers) {
    return absl::InvalidArgumentError(
        absl::StrCat("a job has 1 to ", kMaxWorkers, " workers, not ", request.workers));
  }
  if (phase_ < Phase::kSaving && stop_ == Stop::kNone) return absl::OkStatus();
  return absl::FailedPreconditionError("the job is ending, and needs no more workers");
}

absl::Status JobState::Check(const event::RestartRequested& request) const {
  if (request.node.role == launcher::Role::kMaster) {
    return absl::InvalidArgumentError(
        "to restart the master, stop the job and give its command again");
  }
  if (!IsDismissed(request.node)) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat(launcher::NodeName(request.node),
                   " is not running; `tensorkeep status` lists the nodes that are"));
}

void JobState::On(const event::NodeStarted& started) { nodes_.Started(started, ledger_); }

void JobState::On(const event::ShardRegistered& registered) {
  const int32_t shard = registered.from.shard;
  if (!nodes_.IsCurrent(registered.from) || nodes_.Serves(shard)) return;
  const std::string name = launcher::NodeName({launcher::Role::kShard, shard});
  if (registered.version < nodes_.VersionOf(shard)) {
    return RollBack(absl::StrCat(name, " had version ", nodes_.VersionOf(shard),
                                 ", but its log ends at version ", registered.version));
  }
  nodes_.Registered(shard);
  // Its predecessor may have taken updates and died between two heartbeats.
  if (nodes_.HeardShard(shard, registered.version)) nodes_.Progressed();
  if (phase_ == Phase::kStarting) {
    if (nodes_.all_shards_serve() && !std::exchange(surveying_, true)) {
      ledger_.Do(action::SurveyShards{});
    }
    return;
  }
  const std::string message = absl::StrCat(name, " is back at version ", registered.version);
  ledger_.Note("ShardRecovered", message);
  if (nodes_.all_shards_serve()) ledger_.Enter(ConditionType::kRunning, "JobRunning", message);
}

void JobState::On(const event::ShardHeard& heard) {
  const int32_t shard = heard.from.shard;
  if (!nodes_.IsCurrent(heard.from)) return;
  if (nodes_.HeardShard(shard, heard.version)) {
    nodes_.Progressed();
    heard_version_ = std::max(heard_version_, heard.version);
    if (tasks_) tasks_->ShardsReached(heard.version);
  }
  if (heard.size) nodes_.Measured(shard, *heard.size);
  if (heard.wants_checkpoint && has_unsaved_work() && phase_ != Phase::kStarting) {
    checkpoints_.Suggest();
  }
  if (heard.preempted && !nodes_.AwaitsCheckpoint(shard)) {
    ledger_.Warn("Preempted", absl::StrCat(launcher::NodeName({launcher::Role::kShard, shard}),
                                           " has had SIGTERM"));
    ReplaceShardAfterCheckpoint(shard);
  }
}

void JobState::ReplaceShardAfterCheckpoint(int32_t shard) {
  nodes_.ReplaceAfterCheckpoint(shard);
  // A job that is ending needs its shards only a little longer.
  if (phase_ > Phase::kTraining || stop_ != Stop::kNone) return;
  if (phase_ != Phase::kStarting && shape_.recovery != ShardRecovery::kReload &&
      has_unsaved_work()) {
    checkpoints_.Demand();
  } else {
    nodes_.CheckpointBegan();
    nodes_.CheckpointEnded(ledger_);
  }
}

void JobState::On(const event::WorkerHeard& heard) {
  const auto guest = guests_.find(heard.worker);
  if (guest == guests_.end()) return nodes_.HeardWorker(heard.worker, heard.leaving);
  guest->second.silent = absl::ZeroDuration();
  if (heard.leaving) Forget(heard.worker);
}

void JobState::On(const event::LogLost& lost) {
  if (!lost.from) return RollBack(lost.cause);
  if (!nodes_.IsCurrent(*lost.from)) return;
  RollBack(absl::StrCat(launcher::NodeName({launcher::Role::kShard, lost.from->shard}),
                        " cannot recover: ", lost.cause));
}

void JobState::On(const event::NodeExited& exited) {
  const launcher::NodeId node = exited.exit.node;
  if (!nodes_.IsRunning(node)) return;
  const Departure departure = nodes_.Exited(exited.exit, ledger_);
  if (node.role == launcher::Role::kWorker) WorkerLeft(node.id, departure);
  if (phase_ == Phase::kEnded) return;
  const bool failed = departure.kind == Departure::Kind::kFailed;
  if (departure.kind >= Departure::Kind::kFailed) {
    outcome_.failed_while_loading = node.role == launcher::Role::kShard && !departure.was_serving;
    if (failed) return Fail("NodeFailed", absl::AbortedError(departure.cause), node);
    if (departure.kind == Departure::Kind::kOutOfMemory) {
      return Fail("OutOfMemory",
                  absl::ResourceExhaustedError(absl::StrFormat(
                      "%s, %d times now; raise its memory with --limits%s", departure.cause,
                      kMaxOutOfMemoryKills,
                      node.role == launcher::Role::kShard ? ", or use more --ps" : "")),
                  node);
    }
    return Fail("CrashLoop",
                absl::AbortedError(absl::StrFormat(
                    "%s, after %d restarts with no progress between them (see --max-restarts)",
                    departure.cause, shape_.restarts.max_restarts)),
                node);
  }
  if (node.role == launcher::Role::kShard) ShardLeft(node.id, departure);
  if (phase_ == Phase::kEnded || !departure.successor) return;
  nodes_.LaunchIfDue(*departure.successor, ledger_);
}

void JobState::ShardLeft(int32_t shard, const Departure& departure) {
  ledger_.Do(action::ForgetShard{shard});
  shard_lost_in_round_ = true;
  if (phase_ == Phase::kStarting) return;
  if (shape_.recovery == ShardRecovery::kRollBack) {
    return RollBack(absl::StrCat(departure.cause, ", and --durability none keeps no log"),
                    departure.excused);
  }
  ledger_.Enter(ConditionType::kRestarting, "ShardLost", departure.cause);
}

void JobState::WorkerLeft(int32_t worker, const Departure& departure) {
  if (TaskOf(worker) && !departure.excused && departure.kind == Departure::Kind::kReplaced) {
    Strike(worker, departure.stuck ? &Strikes::errors : &Strikes::deaths,
           absl::AbortedError(departure.cause));
  } else if (departure.kind == Departure::Kind::kCrashLoop) {
    outcome_.failed_task = TaskOf(worker);
  }
  Forget(worker);
  if (phase_ >= Phase::kSaving || departure.kind >= Departure::Kind::kReplaced) return;

  const bool chief = departure.kind == Departure::Kind::kSucceeded && departure.rank == 0;
  if (chief && shape_.success == SuccessPolicy::kChief)
    return EndWorkers(launcher::NodeId{launcher::Role::kWorker, worker});
  EndIfNoWorkerIsLeft(launcher::NodeId{launcher::Role::kWorker, worker});
}

void JobState::Forget(int32_t worker) {
  if (tasks_) {
    tasks_->Return(worker);
    tasks_->RemoveIdleWorker(worker);
  }
  guests_.erase(worker);
  group_.Remove(worker);
  ledger_.Do(action::AnswerWorker{worker});  // Frees the thread of a call that it left waiting.
}

void JobState::EndIfNoWorkerIsLeft(std::optional<launcher::NodeId> last) {
  if (!nodes_.has_workers()) EndWorkers(last);
}

void JobState::EndWorkers(std::optional<launcher::NodeId> last) {
  if (!tasks_) {
    script_.EndRun();
    return BeginSaving();
  }
  Fail("WorkersExited",
       absl::AbortedError(shape_.plan ? "every worker has exited, with tasks left"
                                      : "the script has exited, with tasks left; to end training "
                                        "early, call job.stop() and let its loop run out"),
       last);
}

void JobState::Strike(int32_t worker, int32_t Strikes::*kind, const absl::Status& cause) {
  const TaskId task = TaskOf(worker).value();
  tasks_->Return(worker);
  Strikes& strikes = strikes_[task];
  ++(strikes.*kind);
  // A preemption is seldom the task's doing, so deaths get the longer allowance.
  if (strikes.errors < kMaxTaskErrors && strikes.deaths <= shape_.restarts.max_restarts) return;
  // The checkpoint that it scores may have gone with a shard's disk, before that shard has said so.
  if (absl::IsDataLoss(cause) && task.kind == TaskKind::kEvaluation &&
      shape_.recovery != ShardRecovery::kReload) {
    return RollBack(absl::StrCat("version ", task.version, " cannot be read: ", cause.message()));
  }
  outcome_.failed_task = task;
  Fail("TaskFailed",
       WithContext(cause, absl::StrFormat("%s failed %d times", ToString(plan().TaskAt(task)),
                                          strikes.errors + strikes.deaths)),
       launcher::NodeId{launcher::Role::kWorker, worker});
}

void JobState::On(const event::ScaleRequested& request) {
  if (!Check(request).ok() || request.workers == workers_) return;
  ledger_.Note("Scaled", absl::StrCat("from ", workers_, " to ", request.workers, " workers"));
  workers_ = request.workers;
  if (phase_ == Phase::kStarting) return;
  Scale();
  EndIfNoWorkerIsLeft();  // Those that stay may have exited already.
}

void JobState::Scale() {
  for (const int32_t worker : nodes_.ScaleWorkers(workers_, ledger_)) {
    if (tasks_) tasks_->RemoveIdleWorker(worker);
    ledger_.Do(action::AnswerWorker{worker});
  }
}

void JobState::On(const event::RestartRequested& request) {
  if (!Check(request).ok()) return;
  ledger_.Note("RestartRequested",
               absl::StrCat(launcher::NodeName(request.node), " is to be replaced"));
  if (request.node.role == launcher::Role::kShard && shape_.recovery == ShardRecovery::kRollBack) {
    ReplaceShardAfterCheckpoint(request.node.id);
  } else {
    nodes_.Replace(request.node, ledger_);
  }
}

void JobState::On(const event::TimePassed& passed) {
  ledger_.now = passed.now;
  if (phase_ == Phase::kTraining || phase_ == Phase::kServing) {
    checkpoints_.Pass(passed.elapsed, tasks_ ? tasks_->earliest_barrier() : heard_version_);
  }
  nodes_.Pass(passed.elapsed, /*may_idle=*/!shape_.plan, ledger_);
  if (leasing()) WatchTasks(passed.elapsed);
  WatchScript(passed.elapsed);

  if (phase_ != Phase::kEnded) WatchPending();
  if (phase_ == Phase::kEnded) return;
  const absl::Duration limit = shape_.restarts.stall_timeout + load_time_;
  if (const std::optional<int32_t> stalled = nodes_.StalledShard(limit)) {
    const launcher::NodeId shard = {launcher::Role::kShard, *stalled};
    Fail("Stalled",
         absl::DeadlineExceededError(absl::StrFormat("no progress for %s: %s has not come up",
                                                     absl::FormatDuration(limit),
                                                     launcher::NodeName(shard))),
         shard);
  }
}

void JobState::WatchPending() {
  const absl::Duration limit = shape_.restarts.pending_timeout;
  if (stop_ > Stop::kToSettle && nodes_.StrandedNode(std::min(limit, kPendingWhileStopping))) {
    return EndStopped();  // Without its checkpoint. The logs have every update.
  }
  const std::optional<launcher::NodeInfo> stranded = nodes_.StrandedNode(limit);
  if (!stranded) return;
  const std::string waited =
      absl::StrCat(" has not started in ", absl::FormatDuration(limit), " (see --pending-timeout)");
  Fail("NodePending",
       absl::FailedPreconditionError(absl::StrCat(
           launcher::NodeName(stranded->node), stranded->hopeless ? " cannot start" : waited,
           stranded->obstacle.empty() ? "" : ": ", stranded->obstacle)));
}

bool JobState::IsBusy(int32_t worker) const {
  if (tasks_->IsBlocked(worker)) return false;
  if (shape_.plan) return !tasks_->IsIdle(worker);
  // Between its tasks a script may do as it likes, and so it may in a task for one worker.
  return TaskOf(worker) && script_.active()->spec.kind != StageKind::kOnce;
}

void JobState::WatchTasks(absl::Duration elapsed) {
  // The workers' time stands still rather than starts again, or frequent saves would hide one that
  // is stuck.
  const bool hindered = !nodes_.all_shards_serve() || checkpoints_.writing();
  nodes_.PassBusy(
      hindered ? absl::ZeroDuration() : elapsed, [this](int32_t worker) { return IsBusy(worker); },
      ledger_);

  if (tasks_->oldest_is_free()) FreeAWorker();
}

// A worker that leaves for good, or whose successor cannot start yet, frees a task that all the
// others may be waiting for.
void JobState::FreeAWorker() {
  std::optional<int32_t> blocked;
  std::optional<absl::Duration> least_pending;
  for (const int32_t worker : nodes_.Workers()) {
    if (const std::optional<absl::Duration> pending = nodes_.PendingFor(worker)) {
      least_pending = std::min(least_pending.value_or(*pending), *pending);
    } else if (nodes_.IsWanted({launcher::Role::kWorker, worker}) && tasks_->IsBlocked(worker)) {
      blocked = worker;
    } else {
      return;
    }
  }
  if (!blocked) return;
  if (least_pending && shape_.plan) {
    tasks_->Return(*blocked);  // A built-in worker hears of that with its next heartbeat.
  } else if (!least_pending || *least_pending >= kPendingWhileOthersWait) {
    nodes_.Replace({launcher::Role::kWorker, *blocked}, ledger_);
  }
}

void JobState::RollBack(const std::string& cause, bool excused) {
  if (stop_ > Stop::kToSettle) {
    if (excused) return EndStopped();  // The shard left after a checkpoint of its own.
    return Fail("JobFailed", absl::DataLossError(absl::StrCat(
                                 "the job has stopped, and will roll back to its last checkpoint "
                                 "when it resumes: ",
                                 cause)));
  }
  outcome_.kind = JobOutcome::Kind::kRollBack;
  outcome_.status = absl::DataLossError(cause);
  // What a start finds cannot recur, as the next incarnation has new logs.
  rollback_counts_ = !excused && phase_ != Phase::kStarting;
  phase_ = Phase::kEnded;
  if (past().rollbacks <= shape_.restarts.max_restarts) return;
  outcome_.kind = JobOutcome::Kind::kEnded;
  Fail("CrashLoop", absl::AbortedError(absl::StrFormat(
                        "%s, after %d rollbacks with no progress between them (see --max-restarts)",
                        cause, shape_.restarts.max_restarts)));
}

}  // namespace tensorkeep::master
