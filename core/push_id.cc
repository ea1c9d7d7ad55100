#include "core/push_id.h"

#include "core/hash.h"

namespace tensorkeep {

uint64_t HashOf(const PushId& id) {
  if (const auto* slot = std::get_if<StepSlot>(&id)) return HashCombine(slot->step, slot->slot);
  const auto& position = std::get<StreamPosition>(id);
  return HashCombine(position.stream, position.sequence);
}

absl::Status Validate(const PushId& id, Mode mode) {
  if (const auto* position = std::get_if<StreamPosition>(&id)) {
    if (mode != Mode::kAsync) {
      return absl::InvalidArgumentError("the job is in sync mode: a push needs a step and a slot");
    }
    if (position->sequence >= 1) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("a stream's pushes are numbered from 1, not ", position->sequence));
  }
  if (mode != Mode::kSync) {
    return absl::InvalidArgumentError("the job is in async mode: a push has no step or slot");
  }
  constexpr int64_t kMaxRecords = int64_t{1} << 40;
  const auto& slot = std::get<StepSlot>(id);
  if (slot.step >= 0 && slot.slot >= 0 && slot.slot < slot.slot_count &&
      slot.slot_count <= kMaxSlotsPerStep && slot.records >= 0 && slot.records <= kMaxRecords) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "step ", slot.step, ", slot ", slot.slot, " of ", slot.slot_count, " with ", slot.records,
      " records is out of range: none may be negative, and slots count from 0, up to ",
      kMaxSlotsPerStep, " a step"));
}

}  // namespace tensorkeep
