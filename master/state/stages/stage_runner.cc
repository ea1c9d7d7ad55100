#include "master/state/stages/stage_runner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "master/state/tasks/mode_rules.h"

namespace tensorkeep::master {
namespace {

// For a member to notice that its group has failed: longer than the collectives' usual timeout.
constexpr int kHeartbeatTimeoutsToRegroup = 6;

// Only a rollback takes slots off the shards.
verdict::RollBack DropSlots() {
  return {"a stage was given up with only part of a step pushed", /*excused=*/true};
}

}  // namespace

StageRunner::StageRunner(const JobShape& shape)
    : policy_(shape.restarts),
      saved_version_(shape.start.version),
      new_logs_(shape.new_logs),
      read_only_(shape.recovery == ShardRecovery::kReload),
      script_(shape.script, shape.mode) {}

void StageRunner::Resume(const ShardPositions& shards, std::optional<JobTasks>& tasks,
                         Decisions& decisions) {
  if (script_.Resume(shards, saved_version_) && !new_logs_) return decisions.End(DropSlots());
  const StageRecord* const stage = script_.active();
  if (stage == nullptr) return;
  if (all_reduces() && shards.highest > std::max(saved_version_, stage->spec.first_version)) {
    return decisions.End(
        verdict::RollBack{"the workers that held the dense state went with their master"});
  }
  Begin(script_.Plan().PositionAt(shards), tasks);
}

absl::Status StageRunner::Check(const StageCall& call, bool wanted, const JobFacts& job) const {
  const bool too_late = job.stopping() && script_.Find(call.run, call.stage) == nullptr;
  if (job.phase != Phase::kServing || too_late || !wanted) {
    return absl::UnavailableError("the job is starting or ending");
  }
  return script_.Check(call);
}

std::optional<Task> StageRunner::ReportedTask(const StageRequest& request,
                                              const std::optional<JobTasks>& tasks) const {
  if (!tasks || !request.finished || !script_.IsActive(request.call)) return std::nullopt;
  const std::optional<TaskId> first = tasks->TaskOf(request.call.worker);
  if (!first || first->index != request.finished->task) return std::nullopt;
  return tasks->plan().TaskAt(*first);
}

std::optional<event::TaskFinished> StageRunner::Accept(const StageRequest& request,
                                                       std::optional<JobTasks>& tasks,
                                                       Decisions& decisions) {
  if (!Reach(request.call, tasks, decisions)) {
    if (request.finished) script_.CountRecords(request.call, request.finished->records);
    return std::nullopt;
  }
  const int32_t worker = request.call.worker;
  const bool trains = request.call.spec.kind == StageKind::kTrain;
  if (request.stop && trains) {
    script_.Limit(tasks->EarlyEnd(worker, request.first_held));
    tasks->Truncate(script_.active()->task_limit.value());
  }
  const std::optional<Task> task = ReportedTask(request, tasks);
  if (!task) return std::nullopt;
  const StageReport& report = *request.finished;
  if (!trains) script_.Add(report.task, report.sums);
  reported_version_ = std::clamp(report.version, reported_version_, kMaxScriptVersion);
  group_.StepFinished(tasks->version());
  const int64_t records =
      request.call.spec.follows ? std::min(report.records, task->records) : task->records;
  event::TaskFinished finished = {worker, tasks->TaskOf(worker).value(), records};
  if (report.mean_loss) finished.loss_sum = *report.mean_loss * static_cast<double>(records);
  return finished;
}

void StageRunner::Supply(const StageRequest& request, Version barrier, int64_t workers,
                         JobTasks& tasks) const {
  const int32_t worker = request.call.worker;
  if (!script_.IsActive(request.call) || !request.more) return;
  if (request.held != std::ssize(tasks.TasksOf(worker))) return;  // A repeated call.
  if (request.held == 0 && request.wait) {
    tasks.AddIdleWorker(worker);
  } else if (!all_reduces()) {
    tasks.LeaseAhead(worker, barrier, workers);
  }
}

void StageRunner::Join(const GroupRequest& request, std::optional<JobTasks>& tasks,
                       Decisions& decisions) {
  if (!Reach(request.call, tasks, decisions) || !all_reduces()) return;
  tasks->RemoveIdleWorker(request.call.worker);
  group_.Join(request);
  // Rank 0 may be waiting for a task.
  decisions.Do(action::AnswerWorker{action::AnswerWorker::kAll});
}

void StageRunner::Publish(const event::MetricsPublished& published, Decisions& decisions) {
  const StageRecord* const stage = script_.Find(published.run, published.stage);
  if (stage == nullptr || !stage->last_version) return;
  if (!published_.emplace(published.run, published.stage).second) return;
  const Evaluation evaluation = {*stage->last_version,
                                 {.records = stage->spec.records, .named = published.metrics}};
  decisions.Do(action::ReportEvaluation{evaluation, script_.records_trained()});
}

bool StageRunner::Reach(const StageCall& call, std::optional<JobTasks>& tasks,
                        Decisions& decisions) {
  if (script_.Find(call.run, call.stage) != nullptr) {
    if (script_.IsActive(call)) script_.Continue();
    return script_.IsActive(call);
  }
  if (tasks && tasks->plan().rules().has_slots() && !new_logs_) {
    decisions.End(DropSlots());
    return false;
  }
  script_.Declare(call);
  // `evaluate` and `predict` run a whole script, and leave out what would change the model.
  if (read_only_ && call.spec.kind != StageKind::kRead) {
    script_.Finish(call.spec.first_version, 0);
    return false;
  }
  Begin({}, tasks);
  return true;
}

void StageRunner::Begin(const TaskPosition& position, std::optional<JobTasks>& tasks) {
  const StageRecord& stage = *script_.active();
  // A task for one worker may take as long as it needs.
  const TaskPolicy policy = {.timer = stage.spec.kind == StageKind::kOnce
                                          ? TaskPolicy::Timer::kOff
                                          : TaskPolicy::Timer::kWhileHolding,
                             .max_deaths = policy_.max_restarts,
                             .may_roll_back = !read_only_};
  tasks.emplace(script_.Plan(), Objective::kBinary, position, policy);
  if (stage.task_limit) tasks->Truncate(*stage.task_limit);
  if (stage.spec.kind != StageKind::kTrain) tasks->EndAt(stage.spec.first_version);
  group_ = AllReduceGroup(tasks->version());
  reported_version_ = 0;
}

void StageRunner::Finish(std::optional<JobTasks>& tasks, Decisions& decisions) {
  const Version last = std::max(tasks->version(), reported_version_);
  script_.Finish(last, tasks->progress().training.done);
  highest_version_ = std::max(highest_version_, last);
  decisions.Note("StageFinished", absl::StrCat(ToString(script_.record().back().spec),
                                               " has ended at version ", last));
  tasks.reset();
  group_ = AllReduceGroup(group_.stored_version());
  decisions.Do(action::AnswerWorker{action::AnswerWorker::kAll});
}

void StageRunner::Advance(std::optional<JobTasks>& tasks, Decisions& decisions) {
  if (!tasks || script_.active() == nullptr) return;
  if (tasks->trained() && tasks->pending_evaluations() == 0) return Finish(tasks, decisions);
  if (!group_.is_due()) return;
  if (!group_.Form(tasks->version())) {
    return decisions.End(verdict::RollBack{"every worker that held the dense state has gone"});
  }
  decisions.Do(action::AnswerWorker{action::AnswerWorker::kAll});
}

void StageRunner::Leased(const JobTasks& tasks, bool wanted) {
  if (all_reduces()) group_.DecideOnSaving(tasks.version(), wanted || tasks.is_last_leased());
}

std::vector<int32_t> StageRunner::Pass(absl::Duration elapsed, const JobFacts& job) {
  if (!job.all_shards_serve) return {};
  return group_.Pass(elapsed, kHeartbeatTimeoutsToRegroup * policy_.heartbeat_timeout);
}

absl::StatusOr<StageReply> StageRunner::ReplyTo(const StageCall& call,
                                                const std::optional<JobTasks>& tasks) const {
  const StageRecord* const stage = script_.Find(call.run, call.stage);
  if (stage == nullptr) return absl::UnavailableError("another run has begun");
  StageReply reply = {.first_version = stage->spec.first_version,
                      .first_step = script_.StepsBefore(call),
                      .done = stage->last_version.has_value(),
                      .version = stage->last_version.value_or(0),
                      .sums = stage->sums};
  if (reply.done) return reply;
  reply.regroup = group_.has_waiters();
  for (const TaskId id : tasks->TasksOf(call.worker)) {
    const Task task = tasks->plan().TaskAt(id);
    StageTask& out = reply.tasks.emplace_back(
        StageTask{id.index, task.epoch, task.first_batch, task.batch_count});
    if (const auto* slot = std::get_if<StepSlot>(&task.work)) {
      out.version = slot->step;
      out.slot = slot->slot;
      out.slot_count = slot->slot_count;
      out.save = group_.Saves(slot->step);
    } else if (const auto* stream = std::get_if<StreamId>(&task.work)) {
      out.stream = *stream;
    } else if (stage->spec.kind == StageKind::kRead &&
               tasks->StateAt(id.version).kind == ReadAt::Kind::kFixed) {
      out.version = id.version;
    }
  }
  return reply;
}

GroupPlace StageRunner::ReplyTo(const GroupRequest& request) const {
  if (!script_.IsActive(request.call)) return {.done = true};
  return group_.PlaceFor(request).value_or(GroupPlace());
}

bool StageRunner::all_reduces() const {
  return script_.active() != nullptr && script_.active()->spec.all_reduce;
}

bool StageRunner::MayFreeze(const std::optional<JobTasks>& tasks) const {
  if (!tasks || !all_reduces()) return true;
  return tasks->version() == group_.stored_version() &&
         tasks->earliest_barrier() == tasks->version();
}

bool StageRunner::CanNeverFreeze(const std::optional<JobTasks>& tasks) const {
  return group_.empty() && !MayFreeze(tasks);
}

absl::Status StageRunner::CheckMaySave(Version version) const {
  if (!script_.IsInsideAllReduce(version) || version == group_.stored_version()) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("under all-reduce only the workers have the dense state of version ", version,
                   "; use --checkpoint-every, or ask again once training has ended"));
}

}  // namespace tensorkeep::master
