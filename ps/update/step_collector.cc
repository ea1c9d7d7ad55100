#include "ps/update/step_collector.h"

#include <utility>

#include "base/parallel.h"

namespace tensorkeep::ps {

namespace {

absl::Status CheckSlotCount(const StepSlot& id, int32_t count) {
  if (count == 0 || id.slot_count == count) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("slot ", id.slot, " says that step ", id.step,
                                                    " has ", id.slot_count,
                                                    " slots, but an earlier push said ", count));
}

}  // namespace

absl::Status StepCollector::CheckIsInStep(const StepSlot& id) const {
  return CheckSlotCount(id, slot_count_);
}

absl::Status StepCollector::CheckWasInLastStep(const StepSlot& id) const {
  return CheckSlotCount(id, last_slot_count_);
}

absl::Status StepCollector::Add(const Push& push, ModelUpdate update, CommitChange commit) {
  const auto& id = std::get<StepSlot>(push.id);
  TK_RETURN_IF_ERROR(CheckIsInStep(id));
  const size_t bytes = bytes_ + SizeOf(update);
  if (bytes > kMaxPushBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the pushes of step ", id.step, " pass ", kMaxPushBytes >> 30,
                     " GiB on one shard; use fewer batches per step, or more shards"));
  }
  TK_RETURN_IF_ERROR(commit(push, pending_slots() + 1 == id.slot_count ? 1 : 0));
  bytes_ = bytes;
  slot_count_ = id.slot_count;
  slots_.emplace(id.slot, Slot{id.records, push, std::move(update)});
  return absl::OkStatus();
}

void StepCollector::Carry(std::vector<checkpoint::LogRecord>& records) const {
  for (const auto& [number, slot] : slots_) records.emplace_back(slot.push);
}

ModelUpdate StepCollector::TakeAverage() {
  std::map<int32_t, Slot> slots = std::exchange(slots_, {});
  last_slot_count_ = std::exchange(slot_count_, 0);
  const size_t bytes = std::exchange(bytes_, 0);
  for (auto& [number, slot] : slots) EraseDropped(slot.update);
  if (slots.size() == 1) return std::move(slots.begin()->second.update);

  int64_t records = 0;
  for (const auto& [number, slot] : slots) records += slot.records;

  ModelUpdate average;
  std::map<std::string, std::vector<WeightedBatch>> gradients;
  for (auto& [number, slot] : slots) {
    for (auto& [name, part] : slot.update) {
      TensorUpdate& merged = average[name];
      merged.store = part.store;
      if (!merged.learning_rate) merged.learning_rate = part.learning_rate;
      std::ranges::move(part.edits, std::back_inserter(merged.edits));
      if (!part.gradient) continue;
      const double share = static_cast<double>(slot.records) / static_cast<double>(records);
      gradients[name].push_back({&*part.gradient, static_cast<float>(share)});
    }
  }
  std::vector<const std::string*> names;
  names.reserve(gradients.size());
  for (const auto& [name, terms] : gradients) names.push_back(&name);
  base::ForEachTensor(names.size(), bytes, [&](size_t i) {
    TensorUpdate& merged = average.at(*names[i]);
    merged.gradient = SumById(merged.store->layout(), gradients.at(*names[i]));
  });
  return average;
}

}  // namespace tensorkeep::ps
