#include "ps/update/async_sequencer.h"

#include <algorithm>

namespace tensorkeep::ps {

bool AsyncSequencer::IsUsed(const PushId& id, Version /*now*/) const {
  return !streams_.IsNext(std::get<StreamPosition>(id)).value_or(false);
}

absl::StatusOr<bool> AsyncSequencer::IsNew(const Receipt& receipt, Version /*now*/) const {
  const auto& position = std::get<StreamPosition>(receipt.id);
  if (IsLeased(position.stream) && streams_.HasEnded(position.stream)) {
    TK_RETURN_IF_ERROR(receipts_.CheckReached(position));
  } else {
    TK_ASSIGN_OR_RETURN(const bool is_next, streams_.IsNext(position));
    if (is_next) return true;
  }
  TK_RETURN_IF_ERROR(receipts_.CheckRepeat(receipt));
  return false;
}

std::optional<NextVersion> AsyncSequencer::Add(const Push& push, ModelUpdate update,
                                               Version now) noexcept {
  const auto& position = std::get<StreamPosition>(push.id);
  receipts_.Add(push.receipt());
  streams_.Advance(position.stream, {position.sequence, SteppedTensors(update)});
  NextVersion next{std::move(update)};
  if (push.read_version) {
    const int64_t staleness = now - std::clamp<Version>(*push.read_version, 0, now);
    meter_.CountStaleness(staleness);
    if (staleness_modulation_) next.rate_divisor = std::max<int64_t>(1, staleness);
  }
  return next;
}

bool AsyncSequencer::BelongsTo(const Cut& cut, const PushId& id) const {
  const auto& position = std::get<StreamPosition>(id);
  const auto last = cut.sequences.find(position.stream);
  return last != cut.sequences.end() && position.sequence <= last->second;
}

}  // namespace tensorkeep::ps
