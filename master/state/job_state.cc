// The part of JobState that is about tasks, checkpoints and the job's end.

#include "master/state/job_state.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <utility>

namespace tensorkeep::master {

JobState::JobState(JobShape shape)
    : shape_(std::move(shape)),
      ledger_{.status = shape_.past.status},
      nodes_(shape_.restarts, shape_.shards, shape_.success.has_value(), shape_.past.status,
             shape_.survivors),
      workers_(shape_.past.workers),
      heard_version_(shape_.start.version),
      load_time_(shape_.start.load_time),
      script_(shape_.script, shape_.mode),
      model_check_(shape_.checks_model ? ModelCheck::kOwed : ModelCheck::kOver),
      checkpoints_(shape_.checkpoints, shape_.start.version, shape_.start.version),
      last_checkpoint_owed_(shape_.checkpoints.at_end) {
  std::erase_if(ledger_.status.nodes,
                [](const NodeStatus& node) { return node.node.role != launcher::Role::kMaster; });
}

Actions JobState::Handle(const Event& event) {
  if (phase_ == Phase::kEnded) return {};
  std::visit([this](const auto& happened) { On(happened); }, event);
  if (phase_ != Phase::kEnded) Advance();
  return std::exchange(ledger_.actions, {});
}

Progress JobState::progress() const {
  Progress progress = tasks_ ? tasks_->progress() : Progress();
  progress.stage = script_.record().size();
  return progress;
}

JobStatus JobState::status() const {
  JobStatus status = ledger_.status;
  status.version = outcome_.settled ? outcome_.version : std::max(version(), heard_version_);
  nodes_.Describe(status);
  if (phase_ != Phase::kEnded) return status;
  const bool master_stays = !status.final() && outcome_.kind != JobOutcome::Kind::kInterrupted;
  for (NodeStatus& node : status.nodes) {
    if (node.state > NodeState::kRunning) continue;
    if (master_stays && node.node.role == launcher::Role::kMaster) continue;
    RoleCounts& counts = status.counts[node.node.role];
    node.pid.reset();
    node.size.reset();
    counts.active = 0;
    node.state = status.final() ? status.fate_of_nodes() : NodeState::kStarting;
    if (node.state == NodeState::kSucceeded) ++counts.succeeded;
  }
  return status;
}

JobPast JobState::past() const {
  const JobPast& before = shape_.past;
  const Version reached = std::max(version(), heard_version_);
  return {status(), workers_, std::max(reached, before.highest_version),
          (reached > before.highest_version ? 0 : before.rollbacks) + (rollback_counts_ ? 1 : 0),
          outcome_.evaluations};
}

std::optional<TaskId> JobState::TaskOf(int32_t worker) const {
  return leasing() ? tasks_->TaskOf(worker) : std::nullopt;
}

void JobState::On(const event::Created& created) {
  ledger_.now = created.now;
  ledger_.status.address = created.address;
  if (ledger_.status.conditions.empty()) {
    ledger_.status.start_time = created.now;
    ledger_.Enter(ConditionType::kCreated, "JobCreated", "the shards are starting");
  }
  nodes_.StartShards(ledger_);
}

void JobState::On(const event::Surveyed& surveyed) {
  if (phase_ != Phase::kStarting) return;
  heard_version_ = std::max(heard_version_, surveyed.version);
  phase_ = shape_.plan ? Phase::kTraining : Phase::kServing;
  bool evaluate_it = false;
  if (shape_.plan) {
    tasks_.emplace(*shape_.plan, shape_.objective, surveyed.tasks);
    // An earlier master may have died before it had finished this evaluation.
    const int64_t every = shape_.checkpoints.eval_every;
    evaluate_it =
        every > 0 && surveyed.version % every == 0 && surveyed.version > plan().VersionAfter(0);
    // Those from this version on are made again.
    std::ranges::copy_if(
        shape_.past.evaluations, std::back_inserter(outcome_.evaluations),
        [&](const Evaluation& earlier) { return earlier.version < surveyed.version; });
  } else {
    ResumeScript(surveyed.shards);
    if (phase_ == Phase::kEnded) return;
  }
  if (tasks_) tasks_->ShardsReached(surveyed.version);
  checkpoints_ = {shape_.checkpoints, shape_.start.version, surveyed.version, evaluate_it};
  ledger_.Do(action::AdmitClients{surveyed.version});
  if (shape_.only_settle) {
    BeginStop(Stop::kToSettle);
  } else if (nodes_.all_shards_serve()) {
    ledger_.Enter(ConditionType::kRunning, "JobRunning",
                  absl::StrCat("the shards serve, from version ", surveyed.version));
  }
  // Not before, as workers would give up on shards that take long to load.
  if (phase_ < Phase::kSaving) Scale();
}

void JobState::On(const event::TaskWanted& wanted) {
  if (tasks_ && nodes_.IsWanted({launcher::Role::kWorker, wanted.worker})) {
    tasks_->AddIdleWorker(wanted.worker);
  }
}

void JobState::On(const event::TaskFinished& finished) {
  if (TaskOf(finished.worker) != finished.task) return;
  absl::StatusOr<Actions> actions = tasks_->Finish(finished);
  if (!actions.ok()) return On(event::TaskFailed{finished.worker, finished.task, actions.status()});
  strikes_.erase(finished.task);
  nodes_.Answered(finished.worker);
  nodes_.Progressed();
  for (Action& decided : *actions) {
    const auto* report = std::get_if<action::ReportEvaluation>(&decided);
    if (report != nullptr) outcome_.evaluations.push_back(report->evaluation);
    ledger_.Do(std::move(decided));
  }
}

void JobState::On(const event::TaskFailed& failed) {
  if (TaskOf(failed.worker) != failed.task) return;
  const launcher::NodeId worker = {launcher::Role::kWorker, failed.worker};
  const absl::Status error =
      WithContext(failed.error, absl::StrCat(launcher::NodeName(worker), " failed while ",
                                             ToString(plan().TaskAt(failed.task))));
  // A model that has diverged does so again.
  if (absl::IsOutOfRange(error)) return Fail("Diverged", error, worker);
  ledger_.Warn("TaskFailed", std::string(error.message()));
  nodes_.Answered(failed.worker);
  const bool outwaited = absl::IsDeadlineExceeded(error) || absl::IsUnavailable(error);
  const bool closed = stop_ != Stop::kNone && round_is_last_;  // The shards take no more pushes.
  if (outwaited && (closed || tasks_->IsBlocked(failed.worker) || !nodes_.all_shards_serve())) {
    tasks_->Return(failed.worker);
  } else {
    Strike(failed.worker, &Strikes::errors, failed.error);
  }
}

void JobState::On(const event::CheckpointFrozen& frozen) {
  checkpoints_.Frozen(frozen.version);
  if (tasks_) tasks_->ShardsReached(frozen.version);
}

void JobState::On(const event::CheckpointCommitted& committed) {
  if (!checkpoints_.round()) return;
  const Round round = checkpoints_.End(committed.version);
  if (round.permanent) {
    outcome_.version = committed.version;
    load_time_ = committed.load_time;
    ledger_.Note("CheckpointCommitted", absl::StrCat("version ", committed.version, " is saved"));
    if (stop_ == Stop::kNone) nodes_.CheckpointEnded(ledger_);
  }
  if (round_is_last_) {
    // A relaunched shard takes updates again. Tasks can be repeated, but not what clients pushed.
    outcome_.settled = !committed.tensors_pending &&
                       (tasks_ || !(committed.slots_pending || shard_lost_in_round_));
    if (!committed.mirrored.ok()) return Fail("JobFailed", committed.mirrored);
    if (shape_.plan && phase_ > Phase::kTraining) tasks_->EndAt(committed.version);
  } else if (!committed.mirrored.ok()) {
    ledger_.Warn("CheckpointFailed", std::string(committed.mirrored.message()));
  }
  if (round.evaluated) tasks_->AddEvaluation(committed.version);
}

void JobState::On(const event::CheckpointFailed& failed) {
  if (!checkpoints_.round()) return;
  // Training that cannot be saved is not worth going on with, unless all that was missing is a
  // moment at which the shards agree. A serving job goes on for its clients' sake.
  const bool may_pass = !shape_.plan || absl::IsAborted(failed.error);
  // Tasks can be repeated, so a job that is interrupted can resume without its last checkpoint.
  const bool needed = round_is_last_ && !(tasks_ && interrupted());
  if (needed || !may_pass) {
    return Fail(absl::IsOutOfRange(failed.error) ? "Diverged" : "JobFailed", failed.error);
  }
  checkpoints_.Abandon(shards_version());
  ledger_.Warn("CheckpointFailed", std::string(failed.error.message()));
  if (stop_ == Stop::kNone) nodes_.CheckpointEnded(ledger_);
}

void JobState::On(const event::CheckpointWarned& warned) {
  ledger_.Warn("StorageFault", std::string(warned.error.message()));
}

void JobState::On(const event::ScoresDelivered&) {
  if (tasks_) tasks_->ScoresDelivered();
}

void JobState::On(const event::ModelChecked& checked) {
  // A job that is stopping claims nothing, and is checked when it resumes.
  if (model_check_ != ModelCheck::kRunning || stop_ != Stop::kNone) return;
  model_check_ = ModelCheck::kOver;
  if (checked.verdict.ok()) return;
  Fail(absl::IsOutOfRange(checked.verdict) ? "Diverged" : "JobFailed", checked.verdict);
}

void JobState::On(const event::DigestComputed& computed) {
  if (phase_ != Phase::kDigesting) return;
  if (shape_.plan) outcome_.version = tasks_->end().value();
  outcome_.records = shape_.plan ? progress().training.done : script_.records_trained();
  outcome_.model_digest = computed.digest;
  if (!outcome_.evaluations.empty()) outcome_.metrics = outcome_.evaluations.back().metrics;
  Succeed("JobSucceeded", absl::StrCat("the job has ended at version ", outcome_.version));
}

void JobState::On(const event::ActionFailed& failed) { Fail("JobFailed", failed.error); }

void JobState::On(const event::Interrupted& interrupted) {
  const Stop stop = interrupted.preempted ? Stop::kPreempted : Stop::kByOwner;
  if (stop_ != Stop::kNone || phase_ == Phase::kStarting) {
    stop_ = std::max(stop_, stop);
    if (phase_ == Phase::kStarting) EndStopped();
    return;
  }
  const bool about_to_succeed = phase_ >= Phase::kSaving && model_check_ != ModelCheck::kRunning;
  if (!about_to_succeed) BeginStop(stop);
}

bool JobState::has_unsaved_work() const {
  return !shape_.plan || std::max(version(), heard_version_) > checkpoints_.saved();
}

void JobState::BeginStop(Stop stop) {
  stop_ = stop;
  last_checkpoint_owed_ = shape_.checkpoints.resumable && !round_is_last_;
  // Workers that hold tasks go on, as the checkpoint may need the rest of their pushes.
  if (!tasks_) BeginSaving();
}

void JobState::BeginSaving() {
  phase_ = Phase::kSaving;
  nodes_.ReleaseWorkers();
}

// Does whatever the last event has made possible.
void JobState::Advance() {
  if (phase_ == Phase::kServing) {
    EndStageIfDone();
    AdvanceGroup();
  }
  if (phase_ != Phase::kEnded) AdvancePhase();
  if (phase_ == Phase::kEnded) return;
  if (const std::optional<Round> round = DueRound()) {
    round_is_last_ = phase_ > Phase::kTraining || stop_ != Stop::kNone;
    if (round_is_last_) last_checkpoint_owed_ = false;
    shard_lost_in_round_ = false;
    checkpoints_.Begin(*round);
    if (round->permanent) nodes_.CheckpointBegan();
    ledger_.Do(action::TakeCheckpoint{
        .temporary = !round->permanent, .hold = round->evaluated, .last = round_is_last_});
  }
  if (!leasing()) return;
  for (const int32_t worker : tasks_->LeaseToIdleWorkers(Barrier(), worker_count())) {
    if (all_reduces()) DecideOnSaving();
    ledger_.Do(action::AnswerWorker{worker});
  }
}

Version JobState::Barrier() const {
  if (!all_reduces()) {
    if (stop_ != Stop::kNone) return 0;
    // Guests are not replaced, so none may be left waiting in a later step for one that has died.
    const bool step_by_step = !guests_.empty() && shape_.mode == Mode::kSync;
    return std::min(checkpoints_.barrier(), step_by_step ? version() + 1 : kNever);
  }
  // A group can be held only where the shards have its state.
  const bool unfrozen = checkpoints_.round() && !checkpoints_.writing();
  const bool holds = stop_ != Stop::kNone || unfrozen || checkpoints_.Wants(version());
  return GroupIsAtRest() && holds ? 0 : kNever;
}

void JobState::AdvancePhase() {
  const std::optional<Round>& round = checkpoints_.round();
  if (stop_ != Stop::kNone) {
    if (round) return;
    if (all_reduces() && group_.empty() && !GroupIsAtRest()) last_checkpoint_owed_ = false;
    if (last_checkpoint_owed_ && !has_unsaved_work()) {
      last_checkpoint_owed_ = false;
      outcome_.settled = true;
      outcome_.version = checkpoints_.saved();
    }
    if (!last_checkpoint_owed_) EndStopped();
    return;
  }
  // Waiting for the round keeps the evaluations in the order of their versions.
  if (phase_ == Phase::kTraining && tasks_->trained() && !(round && round->evaluated)) {
    phase_ = Phase::kEvaluating;
    // In async mode other clients move the version, until the last checkpoint shuts them out.
    if (plan().mode() == Mode::kSync || !last_checkpoint_owed_) tasks_->EndAt(shards_version());
  }
  if (phase_ > Phase::kTraining && model_check_ == ModelCheck::kOwed) {
    model_check_ = ModelCheck::kRunning;
    ledger_.Do(action::CheckModel{});
  }
  if (phase_ == Phase::kEvaluating && tasks_->pending_evaluations() == 0 &&
      (tasks_->end() || plan().task_count(TaskKind::kEvaluation) == 0)) {
    BeginSaving();
  }
  if (phase_ != Phase::kSaving || round || last_checkpoint_owed_) return;
  if (model_check_ != ModelCheck::kOver) return;
  phase_ = Phase::kDigesting;
  ledger_.Do(
      action::ComputeDigest{shape_.plan ? StateAt(tasks_->end().value()) : ReadAt::Latest()});
}

std::optional<Round> JobState::DueRound() const {
  if (phase_ == Phase::kStarting || phase_ > Phase::kSaving || checkpoints_.round()) {
    return std::nullopt;
  }
  if (all_reduces() && !GroupIsAtRest()) return std::nullopt;
  // A model that has diverged must not become the one that `serve` and `--continue` pick up.
  if (model_check_ == ModelCheck::kRunning && stop_ == Stop::kNone) return std::nullopt;
  if (phase_ > Phase::kTraining || stop_ != Stop::kNone) {
    return last_checkpoint_owed_ ? std::optional(Round{.permanent = true}) : std::nullopt;
  }
  std::optional<Round> round = checkpoints_.Due(shards_version());
  if (round && round->evaluated && tasks_->pending_evaluations() >= kMaxPendingEvaluations) {
    return std::nullopt;
  }
  return round;
}

void JobState::EndStopped() {
  std::string saved;
  if (outcome_.settled) saved = absl::StrCat(", and version ", outcome_.version, " is saved");
  if (stop_ == Stop::kToSettle) {
    phase_ = Phase::kEnded;
    outcome_.kind = JobOutcome::Kind::kSettled;
    return;
  }
  const bool serves = !shape_.plan && !shape_.success;
  if (serves) return Succeed("Stopped", absl::StrCat("the job was stopped", saved));

  const bool resumable = shape_.checkpoints.resumable;
  const std::string message =
      absl::StrCat(stop_ == Stop::kPreempted ? "preempted" : "interrupted", saved,
                   resumable ? "; " + shape_.resuming_command + " resumes the job" : "");
  if (stop_ == Stop::kByOwner) {
    ledger_.Enter(ConditionType::kSuspended, "Stopped", message);
  } else {
    ledger_.Enter(resumable ? ConditionType::kRestarting : ConditionType::kFailed, "Preempted",
                  message);
  }
  phase_ = Phase::kEnded;
  outcome_.status = absl::CancelledError(message);
  outcome_.kind = JobOutcome::Kind::kInterrupted;
}

void JobState::Succeed(const char* reason, const std::string& message) {
  phase_ = Phase::kEnded;
  ledger_.Enter(ConditionType::kSucceeded, reason, message);
}

void JobState::Fail(const char* reason, absl::Status error,
                    std::optional<launcher::NodeId> culprit) {
  phase_ = Phase::kEnded;
  ledger_.Enter(ConditionType::kFailed, reason, std::string(error.message()));
  outcome_.status = std::move(error);
  outcome_.culprit = culprit;
}

}  // namespace tensorkeep::master
