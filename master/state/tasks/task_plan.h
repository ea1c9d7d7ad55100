#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <variant>

#include "core/model_config.h"
#include "tensorkeep/push_id.h"
#include "tensorkeep/version.h"

namespace tensorkeep::master {

// A task lists where each of its records is, and has to fit in one message.
inline constexpr int32_t kMaxBatchSize = 1 << 20;
inline constexpr int32_t kMaxEpochs = 1'000'000;
inline constexpr int32_t kEvaluationBatchSize = 1024;
inline constexpr int64_t kEndlessBatches = int64_t{1} << 40;

struct Schedule {
  int32_t batch_size = kDefaultBatchSize;
  int32_t batches_per_step = kDefaultBatchesPerStep;  // Sync mode only.
  int32_t epochs = kDefaultEpochs;
  uint64_t seed = 0;          // Of the shuffling.
  uint32_t run = 1;           // Keeps the streams of a job's runs apart.
  Version first_version = 0;  // Before the run's first update.
  int32_t evaluation_batch_size = kEvaluationBatchSize;
  int32_t batches_per_task = 0;  // Where a task may have several. 0: by the data's size.
  // The plan has kEndlessBatches minibatches, and a Feed says which records each has, if any.
  bool endless = false;
};

enum class TaskKind : uint8_t { kTraining, kEvaluation };

struct TaskId {
  TaskKind kind = TaskKind::kTraining;
  int64_t index = 0;    // Through all epochs.
  Version version = 0;  // That an evaluation task scores.

  auto operator<=>(const TaskId&) const = default;
};

// Disjoint runs of task numbers, each from its key up to but not including its value.
using TaskRuns = std::map<int64_t, int64_t>;

// What a new master finds on its shards. It keeps no progress of its own, so this is all it knows.
struct ShardPositions {
  Version lowest = 0;
  Version highest = 0;
  // Only async mode has streams.
  std::set<StreamId> open;              // On any shard.
  std::map<StreamId, StreamId> closed;  // On every shard, as in SavedStreams.
};

// How far the training tasks had come when a master took over.
struct TaskPosition {
  TaskRuns finished;
  int64_t started = 0;  // An unfinished task below this one may have a push on only some shards.
};

// To train one slot of a step, to train on a stream, or to evaluate at a version.
using TaskWork = std::variant<StepSlot, StreamId, ReadAt>;

// Consecutive minibatches of one epoch, and what to do with them.
struct Task {
  int64_t epoch = 0;
  std::optional<uint64_t> shuffle_seed;
  int64_t first_batch = 0;  // Within the epoch.
  int64_t batch_count = 0;
  int64_t first_record = 0;  // Within the epoch.
  int64_t records = 0;
  TaskWork work;
};

// For example "training on minibatches 5 to 8 of epoch 2". It counts from 1.
std::string ToString(const Task& task);

class ModeRules;

// Cuts a job into numbered tasks, by arithmetic alone. Nothing here depends on the number of
// workers or shards, so a task's number means the same records in any cluster.
class TaskPlan {
 public:
  // Without training records the first version is the last. Without evaluation records there is no
  // evaluation.
  TaskPlan(Mode mode, const Schedule& schedule, int64_t training_records,
           int64_t evaluation_records);

  Mode mode() const { return mode_; }
  const ModeRules& rules() const { return *rules_; }
  const Schedule& schedule() const { return schedule_; }
  int32_t epochs() const { return schedule_.epochs; }
  bool endless() const { return schedule_.endless; }
  // The fewest minibatches that make whole tasks and whole steps.
  int64_t unit() const { return training_.batches_per_task * batches_per_version(); }
  int64_t task_count(TaskKind kind) const;
  int64_t record_count(TaskKind kind) const;  // Through all epochs.

  // `id.index` is below task_count(id.kind).
  Task TaskAt(TaskId id) const;

  // What the training tasks numbered below `task` hold.
  int64_t BatchesBefore(int64_t task) const;
  int64_t RecordsBefore(int64_t task) const;

  // The version that this many of the run's minibatches make. Sync mode takes them in order.
  Version VersionAfter(int64_t batches) const;
  Version last_version() const;  // Other clients' pushes put the real one off by their number.

  // The records trained on up to a version. In async mode the order is unknown, so this may be off
  // by an epoch's short last minibatch.
  int64_t RecordsAt(Version version) const;

  // The training tasks that a checkpoint of this run holds whole. `closed` is as in SavedStreams.
  // In async mode the version says nothing, as any client's push moves it.
  TaskRuns FinishedAt(Version version, const std::map<StreamId, StreamId>& closed) const;

  // The training tasks that live shards hold whole, and those of which they may hold a part.
  TaskPosition PositionAt(const ShardPositions& shards) const;

  // Whether a training task can only wait while `oldest` is unfinished.
  bool WaitsFor(int64_t task, int64_t oldest) const;

  // How many workers can train at the same moment.
  int64_t max_busy_workers() const;

 private:
  // One pass over one dataset.
  struct Pass {
    Pass(int64_t record_count, int64_t records_per_batch, int64_t task_length);

    // Tasks, minibatches and records are counted through all epochs.
    int64_t BatchesBefore(int64_t task) const;
    int64_t RecordsBefore(int64_t batch) const;

    int64_t records;
    int64_t batch_size;
    int64_t batches;
    int64_t batches_per_task;
    int64_t tasks;
  };

  const Pass& PassOf(TaskKind kind) const;
  int64_t batch_count() const { return training_.batches * epochs(); }
  int64_t batches_per_version() const;

  Mode mode_;
  const ModeRules* rules_;
  Schedule schedule_;
  Pass training_;
  Pass evaluation_;
};

}  // namespace tensorkeep::master
