#include "master/state/stages/script.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/text.h"
#include "core/push_id.h"
#include "job/description.h"
#include "master/state/job_shape.h"
#include "master/state/tasks/mode_rules.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep::master {
namespace {

constexpr int32_t kMaxStages = 100'000;
constexpr int64_t kMaxBatchesInTask = 1 << 16;

absl::Status CheckRange(const char* name, int64_t value, int64_t least, int64_t most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("%s must be from %d to %d, not %d", name, least, most, value));
}

StreamId HighestTaskStream(const ShardPositions& shards) {
  StreamId highest = 0;
  for (const auto& [first, last] : shards.closed) {
    if (last < LeasedStream(0)) highest = last;
  }
  for (const StreamId stream : shards.open) {
    if (stream < LeasedStream(0)) highest = std::max(highest, stream);
  }
  return highest;
}

absl::Status CheckAgreement(int32_t stage, const StageSpec& known, const StageSpec& given) {
  constexpr const char* kWayOut =
      "To go on from this model with others, give `train` --continue once this run has finished, "
      "or name a new run, as in Job(run=\"tuesday\")";
  if (ToString(known) != ToString(given)) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the script's stage %d was %s, and is now %s. Every worker has to make the same calls. %s",
        stage, ToString(known), ToString(given), kWayOut));
  }
  if (known.data.empty() || known.data == given.data) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the data differs: the script's stage %d was for %s, and is now for %s. Every worker has to "
      "prepare the same records in the same order, so seed whatever draws them. %s",
      stage, base::Quote(known.data), base::Quote(given.data), kWayOut));
}

}  // namespace

absl::Status Validate(const StageSpec& spec, Mode mode) {
  TK_RETURN_IF_ERROR(CheckRange("the number of records", spec.records, 1, kMaxStageRecords));
  TK_RETURN_IF_ERROR(CheckRange("batch_size", spec.batch_size, 1, kMaxBatchSize));
  TK_RETURN_IF_ERROR(CheckRange("epochs", spec.epochs, 1, kMaxEpochs));
  TK_RETURN_IF_ERROR(CheckRange("batches_per_step", spec.batches_per_step, 1,
                                spec.all_reduce ? job::kMaxWorkers : kMaxSlotsPerStep));
  TK_RETURN_IF_ERROR(CheckRange("batches_per_task", spec.batches_per_task, 0, kMaxBatchesInTask));
  TK_RETURN_IF_ERROR(CheckRange("the first version", spec.first_version, 0, kMaxScriptVersion));
  TK_RETURN_IF_ERROR(CheckRange("the number of minibatches",
                                spec.records / spec.batch_size * spec.epochs, 0,
                                kMaxStageRecords / 2));
  TK_RETURN_IF_ERROR(
      CheckRange("the length of shuffle", std::ssize(spec.shuffle), 0, kMaxNameBytes));
  TK_RETURN_IF_ERROR(
      CheckRange("the length of the data's fingerprint", std::ssize(spec.data), 0, kMaxNameBytes));
  TK_RETURN_IF_ERROR(CheckRange("the number of workers", spec.first_workers, 0, job::kMaxWorkers));
  if (spec.follows && (spec.kind != StageKind::kTrain || spec.epochs != 1 || spec.all_reduce)) {
    return absl::InvalidArgumentError("job.follow trains for one pass, and without all_reduce");
  }
  if (!spec.all_reduce || (mode == Mode::kSync && spec.kind == StageKind::kTrain)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError("all-reduce is for training in sync mode; use --mode sync");
}

bool Script::Resume(const ShardPositions& shards, Version saved) {
  auto stage = std::ranges::find_if(stages_, [&](const StageRecord& candidate) {
    return !candidate.last_version || *candidate.last_version > shards.lowest;
  });
  bool slots_left = false;
  if (stage != stages_.end() && stage->spec.first_version <= shards.lowest) {
    // One that has changed nothing is declared anew, so that a script that failed at once can be
    // mended. Being rid of its slots takes a rollback, which must not cost any training.
    const bool has_slots =
        ModeRules::Of(mode_).has_slots() && stage->spec.kind == StageKind::kTrain;
    const bool unsaved_training =
        std::any_of(stages_.begin(), stage, [saved](const StageRecord& done) {
          return done.spec.kind == StageKind::kTrain && done.last_version > saved;
        });
    if (stage->spec.first_version == shards.highest && !(has_slots && unsaved_training)) {
      slots_left = has_slots;
      forgotten_ = *stage;
    } else {
      *stage = {stage->spec, stage->stream_run, stage->task_limit, {}, 0, {}, stage->run};
      ++stage;
    }
  }
  if (!stages_.empty()) ++revision_;
  stages_.erase(stage, stages_.end());
  may_abandon_ = shards.highest == saved;
  next_stream_run_ = RunOfStream(HighestTaskStream(shards)) + 1;
  if (!stages_.empty())
    next_stream_run_ = std::max(next_stream_run_, stages_.back().stream_run + 1);
  return slots_left;
}

absl::Status Script::Check(const StageCall& call) const {
  TK_RETURN_IF_ERROR(Validate(call.spec, mode_));
  TK_RETURN_IF_ERROR(
      CheckRange("the length of a run's name", std::ssize(call.run), 0, kMaxNameBytes));
  if (const StageRecord* known = Find(call.run, call.stage)) {
    return CheckAgreement(call.stage, known->spec, call.spec);
  }
  if (call.spec.follows && has_followed()) {
    return absl::FailedPreconditionError(
        "a job has one loop over job.follow; for another, give a new --job-dir and --init-from");
  }
  const std::span<const StageRecord> earlier = StagesOf(call.run);
  if (active() != nullptr && !(may_abandon_ && earlier.empty())) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the run %s is unfinished, in its %s; run its script to the end, or stop "
                        "the job before you start another run",
                        base::Quote(active()->run), ToString(active()->spec)));
  }
  if (!earlier.empty() && call.run != stages_.back().run) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "the run %s has been followed by %s, so it can have no more stages; name a new run",
        base::Quote(call.run), base::Quote(stages_.back().run)));
  }
  TK_RETURN_IF_ERROR(CheckRange("a job's number of stages", std::ssize(stages_), 0, kMaxStages));
  if (call.stage == std::ssize(earlier)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the job has not reached stage %d of the run %s; start the script again from its top",
      call.stage, base::Quote(call.run)));
}

std::span<const StageRecord> Script::StagesOf(const std::string& run) const {
  const auto in_run = [&](const StageRecord& stage) { return stage.run == run; };
  const auto last = std::find_if(stages_.rbegin(), stages_.rend(), in_run);
  return {std::find_if_not(last, stages_.rend(), in_run).base(), last.base()};
}

const StageRecord* Script::Find(const std::string& run, int32_t stage) const {
  const std::span<const StageRecord> stages = StagesOf(run);
  return stage >= 0 && stage < std::ssize(stages) ? &stages[stage] : nullptr;
}

void Script::Declare(const StageCall& call) {
  if (active() != nullptr) Finish(call.spec.first_version, 0);
  // A worker that has outlived its master may still push on the streams that it was given.
  const std::optional<StageRecord> same = std::exchange(forgotten_, std::nullopt);
  const bool again = same && same->run == call.run && ToString(same->spec) == ToString(call.spec);
  const uint32_t stream_run = again ? same->stream_run : next_stream_run_;
  next_stream_run_ = std::max(next_stream_run_, stream_run + 1);
  stages_.push_back({.spec = call.spec, .stream_run = stream_run, .run = call.run});
  may_abandon_ = false;
  ++revision_;
}

const StageRecord* Script::active() const {
  const bool idle = stages_.empty() || stages_.back().last_version;
  return idle ? nullptr : &stages_.back();
}

bool Script::IsActive(const StageCall& call) const {
  return active() != nullptr && Find(call.run, call.stage) == active();
}

TaskPlan Script::Plan() const {
  const StageSpec& spec = active()->spec;
  const bool trains = spec.kind == StageKind::kTrain;
  // To the master a group is one worker, whose minibatch is a whole step.
  const auto batch_size =
      static_cast<int32_t>(spec.batch_size * (spec.all_reduce ? spec.batches_per_step : 1));
  const Schedule schedule = {
      .batch_size = batch_size,
      .batches_per_step = spec.all_reduce ? 1 : static_cast<int32_t>(spec.batches_per_step),
      .epochs = static_cast<int32_t>(spec.epochs),
      .run = active()->stream_run,
      .first_version = spec.first_version,
      .evaluation_batch_size = batch_size,
      .batches_per_task = static_cast<int32_t>(spec.batches_per_task),
      .endless = spec.follows};
  return {mode_, schedule, trains ? spec.records : 0, trains ? 0 : spec.records};
}

void Script::Limit(int64_t tasks) {
  std::optional<int64_t>& limit = stages_.back().task_limit;
  if (limit && *limit <= tasks) return;
  limit = tasks;
  ++revision_;
}

absl::Status Script::Check(const Sums& sums) const {
  size_t values = 0;
  for (const auto& [name, total] : totals_) values += total.values.size() + 1;
  for (const auto& [name, sum] : sums) {
    const auto total = totals_.find(name);
    if (total == totals_.end()) {
      values += sum.values.size() + 1;
    } else if (total->second.shape != sum.shape) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "the sum %s has shape %s, but had %s in another task; it must not depend on the records",
          base::Quote(name), ShapeToString(sum.shape), ShapeToString(total->second.shape)));
    }
  }
  return CheckRange("the size of a stage's sums", static_cast<int64_t>(values), 0, kMaxSumValues);
}

void Script::Add(int64_t task, Sums sums) {
  for (const auto& [name, sum] : sums) {
    totals_.try_emplace(name, Sum{sum.shape, std::vector<double>(sum.values.size())});
  }
  waiting_.emplace(task, std::move(sums));
  for (; const auto next = waiting_.extract(next_to_add_); ++next_to_add_) {
    for (const auto& [name, sum] : next.mapped()) {
      std::vector<double>& total = totals_.at(name).values;
      std::ranges::transform(total, sum.values, total.begin(), std::plus());
    }
  }
}

void Script::Finish(Version version, int64_t records) {
  StageRecord& stage = stages_.back();
  stage.last_version = version;
  stage.records = records;
  stage.sums = std::exchange(totals_, {});
  next_to_add_ = 0;
  ++revision_;
}

void Script::CountRecords(const StageCall& call, int64_t records) {
  const StageRecord* const stage = Find(call.run, call.stage);
  if (stage == nullptr || stage->spec.kind != StageKind::kOnce || stage->records >= records) return;
  stages_[stage - stages_.data()].records = records;
  ++revision_;
}

void Script::EndRun() {
  if (!stages_.empty() && !std::exchange(stages_.back().ends_run, true)) ++revision_;
}

RunState Script::StateOf(const std::string& run) const {
  const std::span<const StageRecord> stages = StagesOf(run);
  if (stages.empty()) return {};
  return {.stages = static_cast<int32_t>(stages.size()),
          .first_version = stages.front().spec.first_version,
          .first_workers = stages.front().spec.first_workers};
}

int64_t Script::StepsBefore(const StageCall& call) const {
  int64_t steps = 0;
  for (const StageRecord& earlier : StagesOf(call.run).first(call.stage)) {
    if (earlier.spec.kind != StageKind::kTrain) continue;
    steps += earlier.last_version.value() - earlier.spec.first_version;
  }
  return steps;
}

int64_t Script::records_trained() const {
  int64_t records = 0;
  if (stages_.empty()) return records;
  for (const StageRecord& stage : StagesOf(stages_.back().run)) records += stage.records;
  return records;
}

bool Script::has_followed() const {
  return std::ranges::any_of(stages_, [](const StageRecord& stage) { return stage.spec.follows; });
}

bool Script::IsInsideAllReduce(Version version) const {
  return std::ranges::any_of(stages_, [version](const StageRecord& stage) {
    return stage.spec.all_reduce && version > stage.spec.first_version &&
           (!stage.last_version || version < *stage.last_version);
  });
}

}  // namespace tensorkeep::master
