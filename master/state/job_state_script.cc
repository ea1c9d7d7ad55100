// The part of JobState that is about a script's stages, its guests and its all-reduce group.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "master/state/job_state.h"

namespace tensorkeep::master {
namespace {

// For a member to notice that its group has failed: longer than the collectives' usual timeout.
constexpr int kHeartbeatTimeoutsToRegroup = 6;

}  // namespace

absl::Status JobState::Check(const StageCall& call) const {
  if (shape_.plan) return absl::FailedPreconditionError("this job trains a built-in model");
  const bool guest = call.worker >= kFirstGuestId;
  if (!guest && !WasLaunched(call.worker)) {
    return absl::InvalidArgumentError(
        absl::StrCat("this job has launched no worker ", call.worker));
  }
  if (guest && std::ssize(guests_) >= kMaxWorkers && !guests_.contains(call.worker)) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a job has at most ", kMaxWorkers, " workers"));
  }
  const bool stopping = stop_ != Stop::kNone && script_.Find(call.run, call.stage) == nullptr;
  if (phase_ != Phase::kServing || stopping ||
      (!guest && !nodes_.IsWanted({launcher::Role::kWorker, call.worker}))) {
    return absl::UnavailableError("the job is starting or ending");
  }
  return script_.Check(call);
}

RunState JobState::StateOf(const std::string& run) const {
  RunState state = script_.StateOf(run);
  state.workers = workers_;
  if (state.stages == 0) state.first_workers = workers_;
  state.finished_ranks = nodes_.FinishedRanks();
  state.read_only = shape_.recovery == ShardRecovery::kReload;
  return state;
}

absl::Status JobState::Check(const StageRequest& request) const {
  TK_RETURN_IF_ERROR(Check(request.call));
  return ReportedTask(request) ? script_.Check(request.finished->sums) : absl::OkStatus();
}

std::optional<Task> JobState::ReportedTask(const StageRequest& request) const {
  if (!request.finished || !script_.IsActive(request.call)) return std::nullopt;
  const std::optional<TaskId> first = TaskOf(request.call.worker);
  if (!first || first->index != request.finished->task) return std::nullopt;
  return plan().TaskAt(*first);
}

absl::StatusOr<StageReply> JobState::ReplyTo(const StageCall& call) const {
  TK_RETURN_IF_ERROR(Check(call));
  const StageRecord* const stage = script_.Find(call.run, call.stage);
  if (stage == nullptr) return absl::UnavailableError("another run has begun");
  StageReply reply = {.first_version = stage->spec.first_version,
                      .first_step = script_.StepsBefore(call),
                      .done = stage->last_version.has_value(),
                      .version = stage->last_version.value_or(0),
                      .sums = stage->sums};
  if (reply.done) return reply;
  reply.regroup = group_.has_waiters();
  for (const TaskId id : tasks_->TasksOf(call.worker)) {
    const Task task = plan().TaskAt(id);
    StageTask& out = reply.tasks.emplace_back(
        StageTask{id.index, task.epoch, task.first_batch, task.batch_count});
    if (const auto* slot = std::get_if<StepSlot>(&task.work)) {
      out.version = slot->step;
      out.slot = slot->slot;
      out.slot_count = slot->slot_count;
      out.save = saving_step_ == slot->step;
    } else if (const auto* stream = std::get_if<StreamId>(&task.work)) {
      out.stream = *stream;
    } else if (plan().mode() == Mode::kSync && stage->spec.kind == StageKind::kRead) {
      out.version = stage->spec.first_version;
    }
  }
  return reply;
}

absl::StatusOr<GroupPlace> JobState::ReplyTo(const GroupRequest& request) const {
  TK_RETURN_IF_ERROR(Check(request.call));
  if (!script_.IsActive(request.call)) return GroupPlace{.done = true};
  return group_.PlaceFor(request).value_or(GroupPlace());
}

absl::Status JobState::CheckMaySave(Version version) const {
  if (!script_.IsInsideAllReduce(version) || version == stored_version_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("under all-reduce only the workers have the dense state of version ", version,
                   "; use --checkpoint-every, or ask again once training has ended"));
}

void JobState::ResumeScript(const Survey& shards) {
  if (script_.Resume(shards, shape_.start.version) && !shape_.new_logs) return DropSlots();
  const StageRecord* const stage = script_.active();
  if (stage == nullptr) return;
  if (stage->spec.all_reduce &&
      shards.highest > std::max(shape_.start.version, stage->spec.first_version)) {
    return RollBack("the workers that held the dense state went with their master");
  }
  // A script may push besides its tasks, so in async mode only the streams tell what is done.
  const Version lowest = shape_.mode == Mode::kSync ? shards.lowest : stage->spec.first_version;
  const bool trains = stage->spec.kind == StageKind::kTrain;
  BeginStage(trains ? script_.Plan().PositionAt(lowest, shards.highest, shards.closed, shards.open)
                    : TaskPosition());
}

void JobState::DropSlots() {
  RollBack("a stage was given up with only part of a step pushed", /*excused=*/true);
}

void JobState::BeginStage(const TaskPosition& position) {
  const StageRecord& stage = *script_.active();
  tasks_.emplace(script_.Plan(), Objective::kBinary, position);
  if (stage.task_limit) tasks_->Truncate(*stage.task_limit);
  if (stage.spec.kind != StageKind::kTrain) tasks_->EndAt(stage.spec.first_version);
  stored_version_ = version();
  reported_version_ = 0;
  saving_step_.reset();
  decided_step_.reset();
}

void JobState::EndStageIfDone() {
  if (shape_.plan || !tasks_ || !tasks_->trained() || tasks_->pending_evaluations() > 0) return;
  const Version last = std::max(version(), reported_version_);
  script_.Finish(last, tasks_->progress().training.done);
  heard_version_ = std::max(heard_version_, last);
  ledger_.Note("StageFinished", absl::StrCat(ToString(script_.record().back().spec),
                                             " has ended at version ", last));
  tasks_.reset();
  strikes_.clear();
  group_ = {};
  ledger_.Do(action::AnswerWorker{action::AnswerWorker::kAll});
}

bool JobState::Reach(const StageCall& call) {
  if (!Check(call).ok()) return false;
  if (call.worker >= kFirstGuestId) guests_.try_emplace(call.worker);
  if (script_.Find(call.run, call.stage) != nullptr) {
    if (script_.IsActive(call)) script_.Continue();
    return script_.IsActive(call);
  }
  if (tasks_ && shape_.mode == Mode::kSync && !shape_.new_logs) {
    DropSlots();
    return false;
  }
  script_.Declare(call);
  // `evaluate` and `predict` run a whole script, and leave out what would change the model.
  if (shape_.recovery == ShardRecovery::kReload && call.spec.kind != StageKind::kRead) {
    script_.Finish(call.spec.first_version, 0);
    return false;
  }
  BeginStage({});
  return true;
}

void JobState::On(const StageRequest& request) {
  if (!Check(request).ok()) return;
  if (!Reach(request.call)) {
    if (request.finished) script_.CountRecords(request.call, request.finished->records);
    return;
  }
  const int32_t worker = request.call.worker;
  if (request.stop && request.call.spec.kind == StageKind::kTrain) {
    script_.Limit(tasks_->EarlyEnd(worker, request.first_held));
    tasks_->Truncate(script_.active()->task_limit.value());
  }
  if (const std::optional<Task> task = ReportedTask(request)) {
    const StageReport& report = *request.finished;
    if (request.call.spec.kind != StageKind::kTrain) script_.Add(report.task, report.sums);
    reported_version_ = std::clamp(report.version, reported_version_, kMaxScriptVersion);
    if (saving_step_ == version()) stored_version_ = version() + 1;
    event::TaskFinished finished = {worker, TaskOf(worker).value(), task->records};
    if (report.mean_loss)
      finished.loss_sum = *report.mean_loss * static_cast<double>(task->records);
    On(finished);
  }
  EndStageIfDone();
  if (!tasks_ || !request.more || request.held != std::ssize(tasks_->TasksOf(worker))) return;
  if (request.held == 0 && request.wait) {
    tasks_->AddIdleWorker(worker);
  } else if (!all_reduces()) {
    tasks_->LeaseAhead(worker, Barrier(), worker_count());
  }
}

void JobState::On(const GroupRequest& request) {
  if (!Reach(request.call) || !all_reduces()) return;
  tasks_->RemoveIdleWorker(request.call.worker);
  group_.Join(request);
  ledger_.Do(
      action::AnswerWorker{action::AnswerWorker::kAll});  // Rank 0 may be waiting for a task.
}

void JobState::On(const event::MetricsPublished& published) {
  const StageRecord* const stage = script_.Find(published.run, published.stage);
  if (stage == nullptr || !stage->last_version ||
      !published_.emplace(published.run, published.stage).second)
    return;
  const Evaluation evaluation = {*stage->last_version,
                                 {.records = stage->spec.records, .named = published.metrics}};
  const auto later =
      std::ranges::upper_bound(outcome_.evaluations, evaluation.version, {}, &Evaluation::version);
  outcome_.evaluations.insert(later, evaluation);
  ledger_.Do(action::ReportEvaluation{evaluation, script_.records_trained()});
}

bool JobState::all_reduces() const {
  return script_.active() != nullptr && script_.active()->spec.all_reduce;
}

bool JobState::GroupIsAtRest() const {
  return version() == stored_version_ && tasks_->earliest_barrier() == version();
}

void JobState::AdvanceGroup() {
  if (!group_.is_due()) return;
  if (!group_.Form(version(), /*stored=*/version() == stored_version_)) {
    return RollBack("every worker that held the dense state has gone");
  }
  ledger_.Do(action::AnswerWorker{action::AnswerWorker::kAll});
}

// A step that is issued again must assign what it did before, so this is decided only once.
void JobState::DecideOnSaving() {
  const Version step = version();
  const bool wanted =
      tasks_->is_last_leased() || stop_ != Stop::kNone || checkpoints_.Wants(step + 1);
  if (std::exchange(decided_step_, step) != step && wanted) saving_step_ = step;
}

void JobState::WatchScript(absl::Duration elapsed) {
  std::vector<int32_t> gone;
  for (auto& [id, guest] : guests_) {
    const bool busy = tasks_ && IsBusy(id) && nodes_.all_shards_serve();
    guest.busy = busy ? guest.busy + elapsed : absl::ZeroDuration();
    guest.silent += elapsed;
    if (guest.silent >= shape_.restarts.heartbeat_timeout ||
        guest.busy >= shape_.restarts.task_timeout) {
      gone.push_back(id);
    }
  }
  if (all_reduces() && nodes_.all_shards_serve()) {
    const absl::Duration patience = kHeartbeatTimeoutsToRegroup * shape_.restarts.heartbeat_timeout;
    std::ranges::copy(group_.Pass(elapsed, patience), std::back_inserter(gone));
  }
  for (const int32_t worker : gone) {
    const launcher::NodeId node = {launcher::Role::kWorker, worker};
    ledger_.Warn("TaskTimedOut", absl::StrCat(launcher::NodeName(node),
                                              " is silent or stuck, so others take its work"));
    if (nodes_.IsWanted(node)) nodes_.Replace(node, ledger_);
    Forget(worker);
  }
}

}  // namespace tensorkeep::master
