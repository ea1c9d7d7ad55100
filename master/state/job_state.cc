#include "master/state/job_state.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace tensorkeep::master {

JobState::JobState(JobShape shape)
    : shape_(std::move(shape)),
      decisions_(shape_.past.status),
      lifecycle_(shape_),
      shards_(shape_),
      move_(shape_),
      workers_(shape_),
      external_workers_(shape_.restarts),
      rounds_(shape_),
      stages_(shape_) {}

Actions JobState::Handle(const Event& event) {
  if (ended()) return {};
  std::visit([this](const auto& happened) { On(happened); }, event);
  if (!ended()) Advance();
  if (const std::optional<Verdict>& verdict = decisions_.verdict()) {
    lifecycle_.End(*verdict, Facts().highest_version, decisions_);
  }
  Actions actions = decisions_.TakeActions();
  for (const Action& action : actions) {
    const auto* report = std::get_if<action::ReportEvaluation>(&action);
    if (report != nullptr) lifecycle_.RecordEvaluation(report->evaluation);
    if (std::holds_alternative<action::ForgetShard>(action)) rounds_.ShardLost();
  }
  return actions;
}

JobFacts JobState::Facts() const {
  const Version heard = std::max(shards_.highest_version(), stages_.highest_version());
  return {.phase = phase(),
          .stop = lifecycle_.stop(),
          .all_shards_serve = shards_.all_serve(),
          .ranks = workers_.ranks(),
          .has_tasks = tasks_.has_value(),
          .stopped_early = tasks_ && tasks_->stopped_early(),
          .version = tasks_ ? tasks_->version_with_other_pushes() : heard,
          .highest_version = tasks_ ? std::max(tasks_->version(), heard) : heard,
          .progress = shards_.progress() + finished_tasks_};
}

void JobState::Advance() {
  stages_.Advance(tasks_, decisions_);
  if (ended()) return;
  Facts().stopping() ? AdvanceStop() : AdvancePhase();
  if (ended()) return;
  move_.Advance(shards_, Facts(), decisions_);
  if (stages_.MayFreeze(tasks_) && !lifecycle_.awaits_model_check()) {
    const std::optional<Round> round = rounds_.BeginIfDue(
        tasks_ ? tasks_->pending_evaluations() : 0, Facts(), decisions_, shards_.PlannedRollBack());
    if (round && round->permanent) shards_.CheckpointBegan();
    if (round && tasks_) tasks_->CheckpointBegan();
  }
  if (!leasing()) return;
  for (const int32_t worker : tasks_->LeaseToIdleWorkers(Barrier(), worker_count())) {
    stages_.Leased(*tasks_, Facts().stopping() || rounds_.schedule().Wants(tasks_->version() + 1));
    decisions_.Do(action::AnswerWorker{worker});
  }
}

void JobState::AdvancePhase() {
  const std::optional<Round>& round = rounds_.schedule().round();
  // Waiting for the round keeps the evaluations in the order of their versions.
  if (phase() == Phase::kTraining && tasks_->trained() && !saving_to_evaluate() &&
      !tasks_->awaits_judgement()) {
    // The end may be the best version, whose tag has to be in place for the last checkpoint.
    if (tasks_->TakeUnjudgedEnd()) rounds_.DemandEvaluation(Facts().version);
    if (!(shape_.patience > 0 && rounds_.schedule().WantsEvaluation(Facts().version))) {
      lifecycle_.Enter(Phase::kEvaluating);
      tasks_->EndTraining(rounds_.last_is_owed());
    }
  }
  lifecycle_.CheckModelIfDue(decisions_);
  if (phase() == Phase::kEvaluating && tasks_->evaluated()) BeginSaving();
  if (phase() != Phase::kSaving || round || rounds_.last_is_owed()) return;
  if (lifecycle_.awaits_model_check()) return;
  lifecycle_.ComputeDigest(tasks_ ? StateAt(tasks_->end().value()) : ReadAt::Latest(), decisions_);
}

void JobState::AdvanceStop() {
  if (rounds_.schedule().round()) return;
  if (rounds_.last_is_owed() && !stages_.CanNeverFreeze(tasks_)) {
    if (rounds_.HasUnsavedWork(Facts())) return;
    lifecycle_.RecordCheckpoint(rounds_.schedule().saved(), /*logs_spent=*/true);
  }
  decisions_.End(verdict::StopNow{});
}

bool JobState::saving_to_evaluate() const {
  return rounds_.schedule().round().value_or(Round()).evaluated;
}

Version JobState::Barrier() const {
  const bool stopping = Facts().stopping();
  if (stages_.all_reduces()) {
    // A group can be held only where the shards have its state.
    return stages_.MayFreeze(tasks_) && (stopping || rounds_.Holds(tasks_->version())) ? 0 : kNever;
  }
  if (stopping) return 0;
  // Where a run stops must not depend on how long an evaluation takes.
  if (shape_.patience > 0 && (saving_to_evaluate() || tasks_->awaits_judgement())) return 0;
  // An external worker is not replaced, so none may wait in a later step for one that has died.
  return std::min(rounds_.schedule().barrier(),
                  external_workers_.count() > 0 ? tasks_->step_barrier() : kNever);
}

// The job's start and end.

void JobState::On(const event::Created& created) {
  decisions_.SetTime(created.now);
  decisions_.SetAddress(created.address);
  if (decisions_.status().conditions.empty()) {
    decisions_.Enter(ConditionType::kCreated, "JobCreated", "the shards are starting");
  }
  shards_.LaunchAll(Facts(), decisions_);
}

void JobState::On(const event::Reconciled& reconciled) {
  if (phase() != Phase::kStarting) return;
  shards_.Reconciled(reconciled.version);
  const EarlyStopping::Start stopping = EarlyStopping::StartAt(reconciled.version, shape_);
  rounds_.Reconciled(reconciled.version, /*evaluated=*/stopping.best == reconciled.version);
  lifecycle_.Start(reconciled.version);
  if (shape_.plan) {
    tasks_.emplace(*shape_.plan, shape_.objective, reconciled.tasks,
                   TaskPolicy{.max_deaths = shape_.restarts.max_restarts,
                              .may_roll_back = shape_.recovery != ShardRecovery::kReload,
                              .early_stopping = stopping});
    if (shape_.start.stopped_early) tasks_->StopEarly();
    if (stopping.best) tasks_->AddEvaluation(*stopping.best);
  } else {
    stages_.Resume(reconciled.shards, tasks_, decisions_);
  }
  if (ended()) return;
  if (tasks_) tasks_->ShardsReached(reconciled.version);
  decisions_.Do(action::AdmitClients{reconciled.version});
  if (shape_.only_save) {
    BeginStop(Stop::kToSaveLogs);
  } else if (shards_.all_serve()) {
    decisions_.Enter(ConditionType::kRunning, "JobRunning",
                     absl::StrCat("the shards serve, from version ", reconciled.version));
  }
  // Workers start only now, as they would give up on shards that take long to load.
  if (phase() < Phase::kSaving) ScaleWorkers();
}

void JobState::On(const event::TimePassed& passed) {
  const JobFacts job = Facts();
  decisions_.SetTime(passed.now);
  rounds_.Pass(passed.elapsed, tasks_ ? tasks_->earliest_barrier() : job.version, job);
  shards_.Pass(passed.elapsed, rounds_.load_time(), job, decisions_);
  move_.Pass(passed.elapsed, decisions_);
  workers_.Pass(passed.elapsed, job, decisions_);
  if (leasing()) WatchTasks(passed.elapsed);
  if (leasing()) tasks_->Pass(passed.elapsed, decisions_);
  WatchScript(passed.elapsed);
}

void JobState::On(const event::Interrupted& interrupted) {
  BeginStop(interrupted.preempted ? Stop::kPreempted : Stop::kByOwner);
}

void JobState::On(const event::ModelChecked& checked) {
  lifecycle_.ModelChecked(checked.verdict, decisions_);
}

void JobState::On(const event::DigestComputed& computed) {
  if (phase() != Phase::kDigesting) return;
  if (tasks_)
    lifecycle_.RecordEarlyStopping(tasks_->early_stopping().best(), tasks_->stopped_early());
  lifecycle_.Succeed(computed.digest, tasks_ ? tasks_->end() : std::nullopt,
                     tasks_ ? progress().training.done : script().records_trained(), decisions_);
}

void JobState::On(const event::ActionFailed& failed) {
  decisions_.End(verdict::Fail{"JobFailed", failed.error});
}

void JobState::BeginStop(Stop stop) {
  if (!lifecycle_.BeginStop(stop, decisions_)) return;
  rounds_.BeginStop();
  // Workers that hold tasks go on, as the checkpoint may need the rest of their pushes.
  if (!tasks_) BeginSaving();
}

void JobState::BeginSaving() {
  lifecycle_.Enter(Phase::kSaving);
  workers_.ReleaseAll();
}

// Nodes.

void JobState::On(const event::NodeStarted& started) {
  const launcher::NodeId node = started.info.node;
  if (node.role == launcher::Role::kWorker) workers_.Started(started, decisions_);
  if (node.role != launcher::Role::kShard) return;
  if (IsOfOtherPair(node.replica)) return move_.Started(started, decisions_);
  shards_.Started(started, decisions_);
}

void JobState::On(const event::NodeExited& exited) {
  const launcher::Role role = exited.exit.node.role;
  if (role == launcher::Role::kWorker) WorkerExited(exited.exit);
  if (role != launcher::Role::kShard) return;
  if (IsOfOtherPair(exited.exit.node.replica)) return move_.Exited(exited.exit, decisions_);
  shards_.Exited(exited.exit, Facts(), decisions_);
}

void JobState::On(const event::ShardRegistered& registered) {
  if (IsOfOtherPair(registered.from.replica)) return move_.Registered(registered, decisions_);
  shards_.Registered(registered, Facts(), decisions_);
}

void JobState::On(const event::ShardHeard& heard) {
  if (IsOfOtherPair(heard.from.replica)) return move_.Heard(heard, decisions_);
  if (shards_.Heard(heard, decisions_) && tasks_) tasks_->ShardsReached(heard.version);
  if (!shards_.IsCurrent(heard.from)) return;
  if (heard.wants_checkpoint) rounds_.Suggest(Facts());
  if (heard.preempted && shards_.Preempted(heard.from.shard, Facts(), decisions_)) {
    SaveBeforeShardsLeave();
  }
}

void JobState::On(const event::ShardHungUp& hung_up) { shards_.HungUp(hung_up.from, decisions_); }

void JobState::On(const event::LogLost& lost) { shards_.LogLost(lost, decisions_); }

void JobState::On(const event::WorkerHeard& heard) {
  workers_.Heard(heard);
  if (external_workers_.Heard(heard.worker) && heard.leaving) ForgetWorker(heard.worker);
}

void JobState::On(const event::ScaleRequested& request) {
  if (!Check(request).ok() || !workers_.SetTarget(request.workers, decisions_)) return;
  if (phase() == Phase::kStarting) return;
  ScaleWorkers();
  if (workers_.all_have_exited()) EndWorkers(std::nullopt);
}

void JobState::On(const event::RestartRequested& request) {
  if (!Check(request).ok()) return;
  decisions_.Note("RestartRequested", launcher::NodeName(request.node) + " is to be replaced");
  if (request.node.role == launcher::Role::kWorker) {
    workers_.Replace(request.node.id, decisions_);
  } else if (request.node.role == launcher::Role::kStandby) {
    shards_.RestartStandby(request.node.id, decisions_);
  } else if (shards_.Restart(request.node.id, decisions_)) {
    SaveBeforeShardsLeave();
  }
}

void JobState::On(const event::ReshardRequested& request) {
  if (Check(request).ok()) move_.Request(request.shards, shards_, decisions_);
}

void JobState::On(const event::MoveProgressed& progressed) { move_.Progressed(progressed); }

void JobState::On(const event::MoveReady& ready) {
  move_.Ready(ready.version, shards_, decisions_);
}

void JobState::On(const event::MoveStopped& stopped) { move_.Stopped(stopped.error, decisions_); }

void JobState::SaveBeforeShardsLeave() {
  // A job that is ending needs its shards only a little longer.
  if (Facts().winding_down() || rounds_.Demand(Facts())) return;
  shards_.CheckpointBegan();
  shards_.CheckpointEnded(decisions_);
}

void JobState::ScaleWorkers() {
  for (const int32_t worker : workers_.Scale(decisions_)) {
    if (tasks_) tasks_->RemoveIdleWorker(worker);
    decisions_.Do(action::AnswerWorker{worker});
  }
}

void JobState::WorkerExited(const launcher::NodeExit& exit) {
  std::optional<WorkerSupervisor::Exit> left = workers_.Exited(exit, Facts(), decisions_);
  if (!left) return;
  Departure& departure = left->departure;
  if (departure.failure) {
    if (departure.kind == Departure::Kind::kCrashLoop)
      departure.failure->task = TaskOf(exit.node.id);
    return decisions_.End(*departure.failure);
  }
  if (tasks_ && left->successor && !departure.excused) {
    tasks_->BlameDeath(exit.node.id, departure.stuck, departure.cause, decisions_);
  }
  ForgetWorker(exit.node.id);
  if (left->successor && !ended()) workers_.LaunchIfDue(*left->successor, decisions_);
  if (left->was_last && phase() < Phase::kSaving) EndWorkers(exit.node);
}

void JobState::ForgetWorker(int32_t worker) {
  if (tasks_) {
    tasks_->Return(worker);
    tasks_->RemoveIdleWorker(worker);
  }
  external_workers_.Remove(worker);
  stages_.WorkerLeft(worker);
  decisions_.Do(action::AnswerWorker{worker});  // Frees the thread of a call that it left waiting.
}

void JobState::EndWorkers(std::optional<launcher::NodeId> last) {
  if (!tasks_ && shape_.follows && !script().has_followed()) {
    const char* const message = "--follow was given, but the script has not called job.follow";
    return decisions_.End(verdict::Fail{"WorkersExited", absl::AbortedError(message)});
  }
  if (!tasks_) {
    stages_.EndRun();
    return BeginSaving();
  }
  const char* const message = shape_.plan
                                  ? "every worker has exited, with tasks left"
                                  : "the script has exited, with tasks left; to end training "
                                    "early, call job.stop() and let its loop run out";
  decisions_.End(verdict::Fail{"WorkersExited", absl::AbortedError(message), last});
}

// Tasks.

void JobState::On(const event::TaskWanted& wanted) {
  if (tasks_ && workers_.IsWanted(wanted.worker)) tasks_->AddIdleWorker(wanted.worker);
}

void JobState::On(const event::TaskFinished& finished) {
  if (TaskOf(finished.worker) != finished.task) return;
  const absl::Status taken = tasks_->Finish(finished, decisions_);
  if (!taken.ok()) return On(event::TaskFailed{finished.worker, finished.task, taken});
  workers_.Reported(finished.worker);
  ++finished_tasks_;
}

void JobState::On(const event::TaskFailed& failed) {
  if (TaskOf(failed.worker) != failed.task) return;
  const bool closed = failed.task.kind == TaskKind::kTraining && rounds_.closes_shards();
  tasks_->Fail(failed, /*hindered=*/closed || !shards_.all_serve(), decisions_);
  workers_.Reported(failed.worker);
}

void JobState::On(const event::ScoresDelivered&) {
  if (tasks_) tasks_->ScoresDelivered();
}

void JobState::On(const event::BestTagged&) { tasks_.value().BestTagged(); }

void JobState::On(const event::Fed& fed) {
  if (tasks_) tasks_->Feed(fed);
  following_ = fed.status;
}

void JobState::On(const event::FeedTold& told) {
  if (told.warning) return decisions_.Warn(told.reason, told.message);
  decisions_.NoteRoutine(told.reason, told.message);
}

void JobState::On(const event::FileAsked&) {
  decisions_.Do(action::AnswerWorker{action::AnswerWorker::kAll});
}

void JobState::WatchTasks(absl::Duration elapsed) {
  // The workers' time stands still rather than starts again, or frequent saves would hide one that
  // is stuck.
  const bool hindered = !shards_.all_serve() || rounds_.schedule().writing();
  const auto is_busy = [this](int32_t worker) { return tasks_->IsBusy(worker); };
  workers_.PassBusy(hindered ? absl::ZeroDuration() : elapsed, is_busy, decisions_);

  if (!tasks_->oldest_is_free()) return;
  const auto is_blocked = [this](int32_t worker) { return tasks_->IsBlocked(worker); };
  if (const auto worker = workers_.MakeRoom(is_blocked, decisions_)) tasks_->Return(*worker);
}

// Checkpoint rounds.

void JobState::On(const event::CheckpointFrozen& frozen) {
  rounds_.Frozen(frozen.version);
  if (tasks_) tasks_->ShardsReached(frozen.version);
}

void JobState::On(const event::CheckpointCommitted& committed) {
  const JobFacts job = Facts();
  const auto result = rounds_.Commit(committed, job, decisions_);
  if (!result) return;
  if (result->round.permanent) {
    lifecycle_.RecordCheckpoint(committed.version, result->logs_spent);
    if (tasks_) tasks_->CheckpointCommitted();
    if (!job.stopping() && !ended()) shards_.CheckpointEnded(decisions_);
  }
  if (result->last && tasks_ && job.phase > Phase::kTraining) tasks_->EndAt(committed.version);
  if (result->round.evaluated) tasks_->AddEvaluation(committed.version);
}

void JobState::On(const event::CheckpointFailed& failed) {
  const JobFacts job = Facts();
  if (rounds_.Abandon(failed.error, job, decisions_) && !job.stopping()) {
    shards_.CheckpointEnded(decisions_);
  }
}

void JobState::On(const event::CheckpointWarned& warned) {
  decisions_.Warn("StorageFault", std::string(warned.error.message()));
}

// A script's stages.

void JobState::On(const StageRequest& request) {
  if (!Check(request).ok()) return;
  external_workers_.Add(request.call.worker);
  if (const auto finished = stages_.Accept(request, tasks_, decisions_)) {
    const Version before = tasks_->version();
    On(*finished);
    if (tasks_->version() > before) decisions_.Do(action::AnswerWorker{action::AnswerWorker::kAll});
  }
  if (tasks_) stages_.Supply(request, Barrier(), worker_count(), *tasks_);
}

void JobState::On(const GroupRequest& request) {
  if (!Check(request.call).ok()) return;
  external_workers_.Add(request.call.worker);
  stages_.Join(request, tasks_, decisions_);
}

void JobState::On(const event::MetricsPublished& published) {
  stages_.Publish(published, decisions_);
}

void JobState::WatchScript(absl::Duration elapsed) {
  std::vector<int32_t> lost = external_workers_.Pass(elapsed, [this](int32_t worker) {
    return tasks_ && shards_.all_serve() && tasks_->IsBusy(worker);
  });
  for (const int32_t member : stages_.Pass(elapsed, Facts())) lost.push_back(member);
  for (const int32_t worker : lost) {
    decisions_.Warn("TaskTimedOut", launcher::NodeName({launcher::Role::kWorker, worker}) +
                                        " is silent or stuck, so others take its work");
    if (workers_.IsWanted(worker)) workers_.Replace(worker, decisions_);
    ForgetWorker(worker);
  }
}

// Queries.

Progress JobState::progress() const {
  Progress progress = tasks_ ? tasks_->progress() : Progress();
  progress.stage = script().record().size();
  return progress;
}

JobStatus JobState::status() const {
  JobStatus status = decisions_.status();
  status.version = Facts().highest_version;
  if (following_) status.following = following_;
  std::erase_if(status.nodes,
                [](const NodeStatus& node) { return node.node.role != launcher::Role::kMaster; });
  shards_.Describe(status);
  move_.Describe(shards_, status);
  workers_.Describe(status);
  lifecycle_.Describe(status);
  return status;
}

std::optional<FeedPosition> JobState::feed_position() const {
  return leasing() ? tasks_->feed_position(rounds_.schedule().saved()) : std::nullopt;
}

JobHistory JobState::past() const {
  const Version reached = Facts().highest_version;
  return {status(), workers_.target(), std::max(reached, shape_.past.highest_version),
          lifecycle_.RollbacksAt(reached), outcome().evaluations};
}

std::optional<TaskId> JobState::TaskOf(int32_t worker) const {
  return leasing() ? tasks_->TaskOf(worker) : std::nullopt;
}

bool JobState::WaitsForEarlierStep(int32_t worker, int32_t held) const {
  return leasing() && tasks_->IsBlocked(worker) && std::ssize(tasks_->TasksOf(worker)) == held;
}

bool JobState::IsDismissed(launcher::NodeId node) const {
  if (ended()) return true;
  if (node.role == launcher::Role::kShard) return !shards_.IsWanted(node.id);
  if (node.role == launcher::Role::kStandby) return !shards_.HasStandby(node.id);
  return node.role != launcher::Role::kWorker || !workers_.IsWanted(node.id);
}

bool JobState::IsDismissed(const event::ShardLaunch& from) const {
  return ended() || !(shards_.IsWanted(from) || move_.IsWanted(from));
}

bool JobState::Serves(const event::ShardLaunch& from) const {
  return !ended() && (shards_.Serves(from) || move_.Serves(from));
}

absl::Status JobState::Check(const event::ReshardRequested& request) const {
  return move_.Check(request, Facts());
}

absl::Status JobState::Check(const event::ScaleRequested& request) const {
  return workers_.Check(request, Facts());
}

absl::Status JobState::Check(const event::RestartRequested& request) const {
  if (request.node.role == launcher::Role::kMaster) {
    return absl::InvalidArgumentError(
        "to restart the master, stop the job and give its command again");
  }
  if (!IsDismissed(request.node)) return absl::OkStatus();
  return absl::NotFoundError(launcher::NodeName(request.node) +
                             " is not running; `tensorkeep status` lists the nodes that are");
}

absl::Status JobState::Check(const StageCall& call) const {
  if (shape_.plan) return absl::FailedPreconditionError("this job trains a built-in model");
  if (call.spec.follows && !shape_.follows && shape_.recovery != ShardRecovery::kReload) {
    return absl::FailedPreconditionError(
        "job.follow needs files to follow: run the script with `tensorkeep train --data FOLDER "
        "--follow -- COMMAND`");
  }
  const bool external = ExternalWorkers::IsExternal(call.worker);
  TK_RETURN_IF_ERROR(external ? external_workers_.CheckRoomFor(call.worker)
                              : CheckLaunched(call.worker));
  return stages_.Check(call, external || workers_.IsWanted(call.worker), Facts());
}

absl::Status JobState::Check(const StageRequest& request) const {
  TK_RETURN_IF_ERROR(Check(request.call));
  return ReportedTask(request) ? script().Check(request.finished->sums) : absl::OkStatus();
}

RunState JobState::StateOf(const std::string& run) const {
  RunState state = script().StateOf(run);
  state.workers = workers_.target();
  if (state.stages == 0) state.first_workers = state.workers;
  state.finished_ranks = workers_.FinishedRanks();
  state.read_only = shape_.recovery == ShardRecovery::kReload;
  return state;
}

absl::StatusOr<StageReply> JobState::ReplyTo(const StageCall& call) const {
  TK_RETURN_IF_ERROR(Check(call));
  return stages_.ReplyTo(call, tasks_);
}

absl::StatusOr<GroupPlace> JobState::ReplyTo(const GroupRequest& request) const {
  TK_RETURN_IF_ERROR(Check(request.call));
  return stages_.ReplyTo(request);
}

std::optional<Task> JobState::ReportedTask(const StageRequest& request) const {
  return leasing() ? stages_.ReportedTask(request, tasks_) : std::nullopt;
}

}  // namespace tensorkeep::master
