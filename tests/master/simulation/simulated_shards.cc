#include "tests/master/simulation/simulated_shards.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "core/push_id.h"

namespace tensorkeep::master {
namespace {

StreamId StreamOf(int64_t task) { return TaskStream(Schedule().run, task); }

}  // namespace

SimulatedShards::SimulatedShards(const TaskPlan& plan, int32_t count) : plan_(plan) {
  const int64_t tasks = plan.task_count(TaskKind::kTraining);
  copies_.resize(plan.BatchesBefore(tasks));
  shards_.resize(count, {.marks = std::vector<int32_t>(tasks),
                         .applied = std::vector<uint8_t>(copies_.size())});
}

Version SimulatedShards::lowest() const {
  return std::ranges::min_element(shards_, {}, &Shard::version)->version;
}

Version SimulatedShards::highest() const {
  return std::ranges::max_element(shards_, {}, &Shard::version)->version;
}

SimulatedShards::Read SimulatedShards::Pull(int32_t shard, Version step) const {
  const Shard& from = shards_[shard];
  if (from.version < step) return Read::kEarly;
  const bool kept = from.version == step || (from.version == step + 1 && from.slots.empty());
  return kept ? Read::kServed : Read::kGone;
}

bool SimulatedShards::Push(int32_t shard, int64_t index, const Task& task, int32_t sequence) {
  Shard& to = shards_[shard];
  int32_t& mark = to.marks[index];
  if (sequence <= mark) return true;
  const int64_t minibatch = plan_.BatchesBefore(index) + sequence - 1;
  const auto* slot = std::get_if<StepSlot>(&task.work);
  if (fenced_ && (slot != nullptr ? slot->step >= highest_step_ : copies_[minibatch] == 0)) {
    return false;
  }
  if (++mark != sequence) ADD_FAILURE() << "a gap in the pushes of task " << index;
  if (slot != nullptr) {
    Collect(to, minibatch, *slot);
    return true;
  }
  if (copies_[minibatch]++ == 0 && !open_.contains(StreamOf(index))) {
    ADD_FAILURE() << "the stream of task " << index << " is not open";
  }
  ++to.applied[minibatch];
  ++to.version;
  return true;
}

void SimulatedShards::Collect(Shard& shard, int64_t minibatch, const StepSlot& slot) {
  if (slot.step != shard.version) ADD_FAILURE() << "a push for step " << slot.step;
  shard.slots.push_back(minibatch);
  if (std::ssize(shard.slots) < slot.slot_count) return;
  for (const int64_t collected : shard.slots) ++shard.applied[collected];
  shard.slots.clear();
  highest_step_ = std::max(highest_step_, ++shard.version);
}

bool SimulatedShards::Open(int64_t index) {
  if (closed_.contains(StreamOf(index))) return false;
  open_.insert(StreamOf(index));
  return true;
}

void SimulatedShards::Close(int64_t index) {
  open_.erase(StreamOf(index));
  closed_.insert(StreamOf(index));
}

bool SimulatedShards::agree() const {
  const auto whole = [&](int32_t copies) { return copies == 0 || copies == std::ssize(shards_); };
  return lowest() == highest() && std::ranges::all_of(copies_, whole);
}

SimulatedShards SimulatedShards::Checkpoint() const {
  SimulatedShards saved = *this;
  saved.fenced_ = false;
  for (Shard& shard : saved.shards_) {
    for (const int64_t minibatch : shard.slots) shard.marks[minibatch] = 0;
    shard.slots.clear();
  }
  return saved;
}

event::Reconciled SimulatedShards::Reconcile() const {
  std::map<StreamId, StreamId> runs;
  for (const StreamId stream : closed_) {
    const bool follows = !runs.empty() && runs.rbegin()->second + 1 == stream;
    (follows ? runs.rbegin()->second : runs[stream]) = stream;
  }
  return {lowest(), plan_.PositionAt({lowest(), highest(), open_, runs})};
}

bool SimulatedShards::AppliedEachMinibatchOnce() const {
  const std::vector<uint8_t> once(copies_.size(), 1);
  return std::ranges::all_of(shards_, [&](const Shard& shard) { return shard.applied == once; });
}

}  // namespace tensorkeep::master
