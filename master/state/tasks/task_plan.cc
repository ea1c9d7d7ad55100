#include "master/state/tasks/task_plan.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "core/hash.h"
#include "master/state/tasks/mode_rules.h"

namespace tensorkeep::master {
namespace {

// A run of minibatches is short enough to share a small dataset among several workers, and to be
// cheap to repeat. Within that, longer runs make fewer calls to the master.
constexpr int64_t kMinTasksPerPass = 32;
constexpr int64_t kMaxRecordsPerTask = 1 << 15;
constexpr int64_t kMaxBatchesPerTask = 128;

int64_t DivideRoundingUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

constexpr int64_t kEndlessRunLength = 8;  // Each file is padded to whole tasks.

int64_t RunLength(int64_t batches, int64_t batch_size) {
  if (batches == kEndlessBatches) return kEndlessRunLength;
  return std::clamp(std::min(batches / kMinTasksPerPass, kMaxRecordsPerTask / batch_size),
                    int64_t{1}, kMaxBatchesPerTask);
}

}  // namespace

std::string ToString(const Task& task) {
  const std::string batches = task.batch_count == 1
                                  ? absl::StrCat("minibatch ", task.first_batch + 1)
                                  : absl::StrCat("minibatches ", task.first_batch + 1, " to ",
                                                 task.first_batch + task.batch_count);
  if (const auto* at = std::get_if<ReadAt>(&task.work)) {
    return absl::StrCat("evaluating ", batches, " at version ", at->version);
  }
  return absl::StrCat("training on ", batches, " of epoch ", task.epoch + 1);
}

TaskPlan::Pass::Pass(int64_t record_count, int64_t records_per_batch, int64_t task_length)
    : records(record_count),
      batch_size(records_per_batch),
      batches(DivideRoundingUp(records, batch_size)),
      batches_per_task(task_length > 0 ? task_length : RunLength(batches, batch_size)),
      tasks(DivideRoundingUp(batches, batches_per_task)) {}

int64_t TaskPlan::Pass::BatchesBefore(int64_t task) const {
  return task == 0 ? 0 : task / tasks * batches + task % tasks * batches_per_task;
}

int64_t TaskPlan::Pass::RecordsBefore(int64_t batch) const {
  return batch == 0 ? 0 : batch / batches * records + batch % batches * batch_size;
}

TaskPlan::TaskPlan(Mode mode, const Schedule& schedule, int64_t training_records,
                   int64_t evaluation_records)
    : mode_(mode),
      rules_(&ModeRules::Of(mode)),
      schedule_(schedule),
      training_(schedule.endless ? kEndlessBatches * schedule.batch_size : training_records,
                schedule.batch_size, rules_->BatchesPerTask(schedule)),
      evaluation_(evaluation_records, schedule.evaluation_batch_size, schedule.batches_per_task) {}

int64_t TaskPlan::task_count(TaskKind kind) const {
  return kind == TaskKind::kTraining ? training_.tasks * epochs() : evaluation_.tasks;
}

int64_t TaskPlan::record_count(TaskKind kind) const {
  return kind == TaskKind::kTraining ? training_.records * epochs() : evaluation_.records;
}

Task TaskPlan::TaskAt(TaskId id) const {
  const Pass& pass = PassOf(id.kind);
  Task task = {.epoch = id.index / pass.tasks,
               .first_batch = id.index % pass.tasks * pass.batches_per_task};
  task.batch_count = std::min(pass.batches_per_task, pass.batches - task.first_batch);
  task.first_record = task.first_batch * pass.batch_size;
  task.records = std::min(task.batch_count * pass.batch_size, pass.records - task.first_record);
  if (id.kind == TaskKind::kEvaluation) {
    task.work = ReadAt::Fixed(id.version);
    return task;
  }
  const uint64_t earlier_runs = schedule_.run - 1;
  task.shuffle_seed = HashCombine(schedule_.seed, earlier_runs * kMaxEpochs + task.epoch);
  task.work = rules_->WorkOf(*this, id.index);
  return task;
}

int64_t TaskPlan::BatchesBefore(int64_t task) const { return training_.BatchesBefore(task); }

int64_t TaskPlan::RecordsBefore(int64_t task) const {
  return training_.RecordsBefore(BatchesBefore(task));
}

Version TaskPlan::VersionAfter(int64_t batches) const {
  if (batches >= batch_count()) return last_version();
  return schedule_.first_version + batches / batches_per_version();
}

Version TaskPlan::last_version() const {
  return schedule_.first_version + DivideRoundingUp(batch_count(), batches_per_version());
}

int64_t TaskPlan::RecordsAt(Version version) const {
  const int64_t batches = (version - schedule_.first_version) * batches_per_version();
  return training_.RecordsBefore(std::min(batches, batch_count()));
}

TaskRuns TaskPlan::FinishedAt(Version version, const std::map<StreamId, StreamId>& closed) const {
  return PositionAt({.lowest = version, .highest = version, .closed = closed}).finished;
}

TaskPosition TaskPlan::PositionAt(const ShardPositions& shards) const {
  return task_count(TaskKind::kTraining) > 0 ? rules_->PositionAt(*this, shards) : TaskPosition();
}

bool TaskPlan::WaitsFor(int64_t task, int64_t oldest) const {
  return task >= rules_->FirstToWaitFor(*this, oldest);
}

int64_t TaskPlan::max_busy_workers() const {
  return std::min(rules_->FirstToWaitFor(*this, 0), task_count(TaskKind::kTraining));
}

const TaskPlan::Pass& TaskPlan::PassOf(TaskKind kind) const {
  return kind == TaskKind::kTraining ? training_ : evaluation_;
}

int64_t TaskPlan::batches_per_version() const { return rules_->BatchesPerVersion(schedule_); }

}  // namespace tensorkeep::master
