#include "master/state/tasks/job_tasks.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "core/errors.h"
#include "master/state/job_facts.h"
#include "master/state/tasks/mode_rules.h"

namespace tensorkeep::master {
namespace {

// The loss shown covers about a tenth of the job, and at most this many records.
constexpr int64_t kMaxLossHorizon = 100'000;
constexpr int64_t kMaxLossReports = 1000;
constexpr int64_t kMinLossInterval = 10;
constexpr absl::Duration kEndlessLossPeriod = absl::Minutes(1);

// Scores wait in the master for a slower task before them, or for a slow reader.
constexpr int64_t kTasksAheadPerWorker = 16;

}  // namespace

JobTasks::JobTasks(const TaskPlan& plan, Objective objective, const TaskPosition& position,
                   const TaskPolicy& policy)
    : plan_(plan),
      policy_(policy),
      training_(plan.task_count(TaskKind::kTraining), position),
      evaluations_(plan.task_count(TaskKind::kEvaluation), objective),
      early_stopping_(policy.early_stopping) {
  for (const auto& [first, end] : position.finished) {
    finished_batches_ += plan.BatchesBefore(end) - plan.BatchesBefore(first);
    progress_.resumed_records += plan.RecordsBefore(end) - plan.RecordsBefore(first);
  }
  progress_.training = {progress_.resumed_records, plan.record_count(TaskKind::kTraining)};
  progress_.evaluation.total = plan.record_count(TaskKind::kEvaluation);
  progress_.epochs = plan.epochs();
  loss_ = RecentMean(std::min(progress_.training.total / 10 + 1, kMaxLossHorizon));
  loss_interval_ =
      std::max((plan.last_version() - plan.VersionAfter(0)) / kMaxLossReports, kMinLossInterval);
  loss_reported_at_ = version();
  if (!plan.endless()) return;
  supply_.emplace(plan, position);
  progress_ = {.endless = true};
}

Version JobTasks::version() const {
  return plan_.VersionAfter(plan_.rules().AppliedBatches(training_, finished_batches_));
}

Version JobTasks::version_with_other_pushes() const {
  // Until a task has finished the model may not be declared, and no evaluation must fall due.
  return version() + (finished_batches_ > 0 || trained() ? other_pushes_ : 0);
}

void JobTasks::ShardsReached(Version version) {
  if (!plan_.rules().counts_other_pushes()) return;
  int64_t most_pushed = finished_batches_;
  for (const int64_t task : training_.unfinished()) {
    most_pushed += plan_.TaskAt({TaskKind::kTraining, task}).batch_count;
  }
  other_pushes_ = std::max(other_pushes_, version - plan_.VersionAfter(most_pushed));
}

Version JobTasks::earliest_barrier() const {
  return plan_.rules().PromisedVersion(plan_, training_).value_or(version_with_other_pushes());
}

Version JobTasks::step_barrier() const {
  return plan_.rules().has_slots() ? version() + 1 : kNever;
}

bool JobTasks::evaluated() const {
  return evaluations_.empty() && (end_ || plan_.task_count(TaskKind::kEvaluation) == 0);
}

Progress JobTasks::progress() const {
  Progress progress = progress_;
  progress.loss = loss_.mean();
  return progress;
}

std::optional<TaskId> JobTasks::TaskOf(int32_t worker) const {
  const std::optional<int64_t> index = training_.TaskOf(worker);
  return index ? TaskId{TaskKind::kTraining, *index} : evaluations_.TaskOf(worker);
}

std::vector<TaskId> JobTasks::TasksOf(int32_t worker) const {
  std::vector<TaskId> tasks;
  for (const int64_t index : training_.TasksOf(worker))
    tasks.push_back({TaskKind::kTraining, index});
  if (const std::optional<TaskId> task = evaluations_.TaskOf(worker)) tasks.push_back(*task);
  return tasks;
}

bool JobTasks::IsBlocked(int32_t worker) const {
  const std::optional<int64_t> task = training_.TaskOf(worker);
  return task && plan_.WaitsFor(*task, training_.oldest());
}

bool JobTasks::IsBusy(int32_t worker) const {
  if (policy_.timer == TaskPolicy::Timer::kOff || IsBlocked(worker)) return false;
  return policy_.timer == TaskPolicy::Timer::kUnlessIdle ? !IsIdle(worker)
                                                         : TaskOf(worker).has_value();
}

void JobTasks::AddIdleWorker(int32_t worker) {
  if (!TaskOf(worker) && idle_.insert(worker).second) asked_.push_back(worker);
}

void JobTasks::Return(int32_t worker) {
  training_.Return(worker);
  evaluations_.Return(worker);
}

void JobTasks::AddEvaluation(Version version) {
  held_[version] = plan_.RecordsAt(std::max(version - other_pushes_, plan_.VersionAfter(0)));
  evaluated_ = version;
  evaluations_.Add(version);
}

void JobTasks::EndAt(Version version) {
  end_ = version;
  if (plan_.task_count(TaskKind::kEvaluation) > 0 &&
      std::exchange(evaluated_, version) != version) {
    evaluations_.Add(version);
  }
}

void JobTasks::EndTraining(bool last_checkpoint_follows) {
  if (last_checkpoint_follows && plan_.rules().counts_other_pushes()) return;
  EndAt(version_with_other_pushes());
}

ReadAt JobTasks::StateAt(Version version) const {
  return held_.contains(version) ? ReadAt::Fixed(version) : plan_.rules().ReadLive(version);
}

std::vector<int32_t> JobTasks::LeaseToIdleWorkers(Version barrier, int64_t workers) {
  std::vector<int32_t> leased;
  for (; !asked_.empty(); asked_.pop_front()) {
    const int32_t worker = asked_.front();
    if (!IsIdle(worker)) continue;
    // Evaluation has the first claim on half of the workers, so neither kind of task starves.
    const bool evaluation_first = 2 * evaluations_.lease_count() < workers;
    if (!(evaluation_first && LeaseEvaluation(worker, workers)) &&
        !LeaseTraining(worker, barrier) && !LeaseEvaluation(worker, workers)) {
      break;
    }
    idle_.erase(worker);
    leased.push_back(worker);
  }
  return leased;
}

absl::Status JobTasks::Finish(const event::TaskFinished& finished, Decisions& decisions) {
  if (finished.task.kind == TaskKind::kTraining) {
    FinishTraining(finished, decisions);
  } else {
    TK_RETURN_IF_ERROR(FinishEvaluation(finished, decisions));
  }
  failures_.erase(finished.task);
  return absl::OkStatus();
}

void JobTasks::Fail(const event::TaskFailed& failed, bool hindered, Decisions& decisions) {
  const launcher::NodeId worker = {launcher::Role::kWorker, failed.worker};
  const absl::Status error =
      WithContext(failed.error, absl::StrCat(launcher::NodeName(worker), " failed while ",
                                             ToString(plan_.TaskAt(failed.task))));
  // A model that has diverged does so again.
  if (IsDiverged(error)) return decisions.End(verdict::Fail{"Diverged", error, worker});
  decisions.Warn("TaskFailed", std::string(error.message()));
  const bool timed_out = absl::IsDeadlineExceeded(error) || absl::IsUnavailable(error);
  if (timed_out && (hindered || IsBlocked(failed.worker))) return Return(failed.worker);
  CountFailure(failed.worker, &Failures::errors, failed.error, decisions);
}

void JobTasks::BlameDeath(int32_t worker, bool stuck, const std::string& cause,
                          Decisions& decisions) {
  if (!TaskOf(worker)) return;
  CountFailure(worker, stuck ? &Failures::errors : &Failures::deaths, absl::AbortedError(cause),
               decisions);
}

void JobTasks::CountFailure(int32_t worker, int32_t Failures::*kind, const absl::Status& cause,
                            Decisions& decisions) {
  const TaskId task = TaskOf(worker).value();
  Return(worker);
  Failures& failures = failures_[task];
  ++(failures.*kind);
  // A preemption is seldom the task's doing, so deaths get the longer allowance.
  if (failures.errors < kMaxTaskErrors && failures.deaths <= policy_.max_deaths) return;
  // The checkpoint that it scores may have gone with a shard's disk, before that shard has said so.
  if (absl::IsDataLoss(cause) && task.kind == TaskKind::kEvaluation && policy_.may_roll_back) {
    return decisions.End(verdict::RollBack{
        absl::StrCat("version ", task.version, " cannot be read: ", cause.message())});
  }
  const std::string what = absl::StrFormat("%s failed %d times", ToString(plan_.TaskAt(task)),
                                           failures.errors + failures.deaths);
  decisions.End(verdict::Fail{"TaskFailed", WithContext(cause, what),
                              launcher::NodeId{launcher::Role::kWorker, worker}, task});
}

void JobTasks::LeaseAhead(int32_t worker, Version barrier, int64_t workers) {
  const std::vector<int64_t> held = training_.TasksOf(worker);
  if (IsIdle(worker) || std::ssize(held) >= kTasksAheadPerWorker) return;
  const auto in_next_step = [&](int64_t task) { return !plan_.WaitsFor(training_.next(), task); };
  const int64_t share = plan_.rules().ShareOfWorker(plan_, workers);
  if (training_.all_leased() || std::ranges::count_if(held, in_next_step) >= share) return;
  training_.LeaseAhead(worker, LeaseLimit(barrier));
}

int64_t JobTasks::EarlyEnd(int32_t worker, std::optional<int64_t> says_it_holds) const {
  const int64_t end = plan_.rules().EarlyEnd(plan_, training_, worker, says_it_holds);
  return supply_ ? std::min(end, supply_->tasks().value_or(end)) : end;
}

void JobTasks::Feed(const event::Fed& fed) {
  if (!supply_) return;
  supply_->Grow(fed.batches);
  progress_.resumed_records += fed.resumed_records.value_or(0);
  progress_.training.done += fed.resumed_records.value_or(0);
}

void JobTasks::CheckpointBegan() {
  if (supply_) supply_->CheckpointBegan(training_);
}

void JobTasks::CheckpointCommitted() {
  if (supply_) supply_->CheckpointCommitted();
}

void JobTasks::Pass(absl::Duration elapsed, Decisions& decisions) {
  until_loss_report_ -= elapsed;
  const std::optional<double> loss = loss_.mean();
  if (!supply_ || until_loss_report_ > absl::ZeroDuration() || !loss) return;
  if (std::exchange(loss_reported_at_, version()) == version()) return;
  until_loss_report_ = kEndlessLossPeriod;
  decisions.Do(action::ReportLoss{version_with_other_pushes(), progress_.training.done, *loss});
}

std::optional<FeedPosition> JobTasks::feed_position(Version saved) const {
  if (!supply_) return std::nullopt;
  return supply_->PositionOf(
      training_, training_.unfinished().empty() && version_with_other_pushes() <= saved);
}

void JobTasks::StopEarly() {
  training_.Truncate(LeaseLimit(/*barrier=*/0));
  stopped_early_ = training_.task_count() < plan_.task_count(TaskKind::kTraining);
}

bool JobTasks::awaits_judgement() const {
  return early_stopping_.enabled() && (!evaluations_.empty() || early_stopping_.tagging());
}

bool JobTasks::TakeUnjudgedEnd() {
  if (!early_stopping_.enabled() || std::exchange(end_judged_, true)) return false;
  return evaluated_ < version_with_other_pushes();
}

bool JobTasks::LeaseTraining(int32_t worker, Version barrier) {
  return training_.Lease(worker, LeaseLimit(barrier));
}

int64_t JobTasks::LeaseLimit(Version barrier) const {
  // A step that has begun is leased whole. With slots from an earlier master's time one shard can
  // finish it early, and then no checkpoint is possible until the others have.
  barrier = std::max(barrier, earliest_barrier());
  if (version_with_other_pushes() >= barrier) return 0;
  const int64_t limit = plan_.rules().LeaseLimit(plan_, training_.oldest(), barrier);
  return supply_ ? std::min(limit, supply_->tasks().value_or(0)) : limit;
}

bool JobTasks::LeaseEvaluation(int32_t worker, int64_t workers) {
  const int64_t window = kTasksAheadPerWorker * workers - undelivered_;
  return evaluations_.Lease(worker, evaluations_.oldest() + window);
}

void JobTasks::FinishTraining(const event::TaskFinished& finished, Decisions& decisions) {
  training_.Finish(finished.worker);
  finished_batches_ += plan_.TaskAt(finished.task).batch_count;
  progress_.training.done += finished.records;
  if (finished.loss_sum && finished.records > 0) loss_.Add(*finished.loss_sum, finished.records);

  const bool due = version() / loss_interval_ > loss_reported_at_ / loss_interval_;
  if (supply_ || (!due && !trained()) || !loss_.mean()) return;
  loss_reported_at_ = version();
  decisions.Do(action::ReportLoss{version_with_other_pushes(), plan_.RecordsAt(version()),
                                  loss_.mean().value_or(0)});
}

absl::Status JobTasks::FinishEvaluation(const event::TaskFinished& finished, Decisions& decisions) {
  TK_RETURN_IF_ERROR(evaluations_.Finish(finished.worker, finished.metrics));
  if (finished.task.version == end_) progress_.evaluation.done += finished.records;

  if (!finished.scores.empty()) {
    ++undelivered_;
    decisions.Do(action::DeliverScores{plan_.TaskAt(finished.task).first_record, finished.scores});
  }
  while (const std::optional<Evaluation> evaluation = evaluations_.TakeFinished()) {
    const auto held = held_.extract(evaluation->version);
    if (finished.metrics) {
      decisions.Do(
          action::ReportEvaluation{*evaluation, held ? held.mapped() : progress_.training.total});
    }
    if (held && early_stopping_.enabled()) {
      early_stopping_.Judge(*evaluation, decisions);
      if (early_stopping_.exhausted()) StopEarly();
    }
    if (held) decisions.Do(action::ReleaseCheckpoint{evaluation->version});
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::master
