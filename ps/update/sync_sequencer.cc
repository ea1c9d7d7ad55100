#include "ps/update/sync_sequencer.h"

#include <algorithm>
#include <utility>

#include "base/parallel.h"

namespace tensorkeep::ps {
namespace {

// `count` is 0 if it is not known.
absl::Status CheckSlotCount(const StepSlot& id, int32_t count) {
  if (count == 0 || id.slot_count == count) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("slot ", id.slot, " says that step ", id.step,
                                                    " has ", id.slot_count,
                                                    " slots, but an earlier push said ", count));
}

}  // namespace

bool SyncSequencer::IsUsed(const PushId& id, Version now) const {
  const auto& slot = std::get<StepSlot>(id);
  return slot.step < now || (slot.step == now && slots_.contains(slot.slot));
}

absl::StatusOr<bool> SyncSequencer::IsNew(const Receipt& receipt, Version now) const {
  if (!IsUsed(receipt.id, now)) return true;
  TK_RETURN_IF_ERROR(receipts_.CheckRepeat(receipt));
  const auto& slot = std::get<StepSlot>(receipt.id);
  if (slot.step == now) TK_RETURN_IF_ERROR(CheckSlotCount(slot, slot_count_));
  if (slot.step == now - 1) TK_RETURN_IF_ERROR(CheckSlotCount(slot, last_slot_count_));
  return false;
}

// A step copies what it overwrites, and with several slots it makes their average too. A
// deleted row makes room for its own copy, unless it was on disk.
size_t SyncSequencer::WorkingBytes(const PushId& id, const ModelUpdate& update) const {
  const size_t cold = ColdDeletionBytesOf(update);
  const auto only_deletes = [](const auto& part) { return part.second.WrittenBlocks() == 0; };
  if (std::ranges::all_of(update, only_deletes)) return cold;
  return cold + (SizeOf(update) * (std::get<StepSlot>(id).slot_count > 1 ? 2 : 1));
}

bool SyncSequencer::AreIndependent(const PushId& a, const PushId& b) const {
  const auto& one = std::get<StepSlot>(a);
  const auto& other = std::get<StepSlot>(b);
  return one.step == other.step && one.slot_count == other.slot_count && one.slot != other.slot;
}

absl::StatusOr<bool> SyncSequencer::CheckAdd(const PushId& id, GroupSize group) const {
  const auto& slot = std::get<StepSlot>(id);
  TK_RETURN_IF_ERROR(CheckSlotCount(slot, slot_count_));
  if (bytes_ + group.bytes > kMaxPushBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the pushes of step ", slot.step, " pass ", kMaxPushBytes >> 30,
                     " GiB on one shard; use fewer batches per step, or more shards"));
  }
  return pending_slots() + group.pushes == slot.slot_count;
}

std::optional<NextVersion> SyncSequencer::Add(const Push& push, ModelUpdate update,
                                              Version /*now*/) noexcept {
  const auto& slot = std::get<StepSlot>(push.id);
  receipts_.Add(push.receipt());
  bytes_ += SizeOf(update);
  growth_ += GrowthOf(update) + ColdDeletionBytesOf(update);
  slot_count_ = slot.slot_count;
  slots_.emplace(slot.slot, Slot{slot.records, push, std::move(update)});
  if (pending_slots() < slot_count_) return std::nullopt;
  return NextVersion{.update = TakeAverage(), .keeps_previous = true};
}

ModelUpdate SyncSequencer::TakeAverage() {
  std::map<int32_t, Slot> slots = std::exchange(slots_, {});
  last_slot_count_ = std::exchange(slot_count_, 0);
  growth_ = 0;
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
      merged.tensor = part.tensor;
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
    merged.gradient = SumById(merged.tensor->layout(), gradients.at(*names[i]));
  });
  return average;
}

Version SyncSequencer::TakenStep(const PushId& id, Version now) const {
  const auto& slot = std::get<StepSlot>(id);
  const bool taken = slots_.contains(slot.slot) || !CheckSlotCount(slot, slot_count_).ok();
  return taken ? now : now - 1;
}

void SyncSequencer::Carry(std::vector<checkpoint::LogRecord>& records) const {
  receipts_.Carry(records);
  for (const auto& [number, slot] : slots_) records.emplace_back(slot.push);
}

}  // namespace tensorkeep::ps
