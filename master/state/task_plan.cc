#include "master/state/task_plan.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "core/hash.h"
#include "core/push_id.h"

namespace tensorkeep::master {
namespace {

// A run of minibatches is short enough to share a small dataset among several workers, and to be
// cheap to repeat. Within that, longer runs make fewer calls to the master.
constexpr int64_t kMinTasksPerPass = 32;
constexpr int64_t kMaxRecordsPerTask = 1 << 15;
constexpr int64_t kMaxBatchesPerTask = 128;

int64_t DivideRoundingUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t RunLength(int64_t batches, int64_t batch_size) {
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
      schedule_(schedule),
      training_(training_records, schedule.batch_size,
                mode == Mode::kSync ? 1 : schedule.batches_per_task),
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
  if (mode_ == Mode::kSync) {
    task.work = SlotOf(id.index);
  } else {
    task.work = TaskStream(schedule_.run, id.index);
  }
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
  const int64_t count = task_count(TaskKind::kTraining);
  if (count <= 0) return {};
  if (mode_ == Mode::kSync) {
    if (version >= last_version()) return {{0, count}};
    return {{0, (version - schedule_.first_version) * batches_per_version()}};
  }
  const StreamId lowest = TaskStream(schedule_.run, 0);
  const StreamId highest = TaskStream(schedule_.run, count - 1);
  TaskRuns runs;
  for (const auto& [first, last] : closed) {
    if (last < lowest || first > highest) continue;
    runs.emplace(std::max(first, lowest) - lowest, std::min(last, highest) - lowest + 1);
  }
  return runs;
}

TaskPosition TaskPlan::PositionAt(Version lowest, Version highest,
                                  const std::map<StreamId, StreamId>& closed,
                                  const std::set<StreamId>& open) const {
  const int64_t count = task_count(TaskKind::kTraining);
  TaskPosition position = {.finished = FinishedAt(lowest, closed)};
  if (mode_ == Mode::kSync) {
    position.started = std::min((highest - schedule_.first_version) * batches_per_version(), count);
    return position;
  }
  const StreamId first = TaskStream(schedule_.run, 0);
  for (const StreamId stream : open) {
    if (stream < first || stream >= first + count) continue;
    position.started = static_cast<int64_t>(stream - first) + 1;
  }
  return position;
}

int64_t TaskPlan::LeaseLimit(int64_t oldest, Version barrier) const {
  if (mode_ == Mode::kAsync) return task_count(TaskKind::kTraining);
  // A worker that is one step ahead has read its records by the time that the step opens. One
  // further ahead would gain nothing, and its pull could outwait its deadline.
  const Version limit = std::min(SlotOf(oldest).step + 2, barrier);
  return (limit - schedule_.first_version) * schedule_.batches_per_step;
}

int64_t TaskPlan::max_busy_workers() const {
  return mode_ == Mode::kSync ? SlotOf(0).slot_count : task_count(TaskKind::kTraining);
}

const TaskPlan::Pass& TaskPlan::PassOf(TaskKind kind) const {
  return kind == TaskKind::kTraining ? training_ : evaluation_;
}

int64_t TaskPlan::batches_per_version() const {
  return mode_ == Mode::kSync ? schedule_.batches_per_step : 1;
}

StepSlot TaskPlan::SlotOf(int64_t minibatch) const {
  const int64_t per_step = schedule_.batches_per_step;
  const int64_t steps_before = minibatch / per_step;
  const int64_t remaining = batch_count() - steps_before * per_step;
  return {.step = schedule_.first_version + steps_before,
          .slot = static_cast<int32_t>(minibatch % per_step),
          .slot_count = static_cast<int32_t>(std::min(per_step, remaining))};
}

}  // namespace tensorkeep::master
