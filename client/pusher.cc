#include "client/pusher.h"

#include <algorithm>

#include "base/system.h"
#include "core/push_id.h"
#include "proto/convert.h"
#include "proto/methods.h"

namespace tensorkeep::client {
namespace {

// A prepared push may lose so many steps to other writers before it has to be sent again.
constexpr Version kStepsWhilePrepared = 32;

// Whether sending the push again cannot help.
bool IsFinal(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsFailedPrecondition(status) ||
         PushScreen::HasRefused(status);
}

// Says what has become of the push. INVALID_ARGUMENT is kept for refusals.
absl::Status Explain(const absl::Status& cause) {
  if (absl::IsFailedPrecondition(cause) || absl::IsOutOfRange(cause)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the push was not acknowledged, and cannot be under this identity: ", cause.message()));
  }
  if (IsFinal(cause)) return cause;
  return {
      absl::IsInvalidArgument(cause) ? absl::StatusCode::kInternal : cause.code(),
      absl::StrCat("the push is undecided, and sending it again completes it: ", cause.message())};
}

absl::Status CheckStepsAreFree(const ShardSet& shards) {
  if (!shards.steps_are_planned()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this push was not sent, because it would take a step from the built-in model that the job "
      "is training in sync mode; to push beside that, train with --mode async");
}

}  // namespace

absl::StatusOr<Version> Pusher::Send(EncodedPush push, const PushId& id, absl::Time deadline) {
  TK_RETURN_IF_ERROR(Validate(id, shards_.settings().mode));
  TK_RETURN_IF_ERROR(CheckRecords(id, push.has_gradients));
  const auto* position = std::get_if<StreamPosition>(&id);
  if (position != nullptr) TK_RETURN_IF_ERROR(CheckNoGap(*position));
  const bool sent_before = IsUndecided(id);
  if (!sent_before) TK_RETURN_IF_ERROR(screen_.Check(push, deadline));
  const Fingerprint fingerprint = FingerprintOf(push, id);
  if (fingerprint != kNoFingerprint) TK_RETURN_IF_ERROR(CheckStepsAreFree(shards_));
  Delivery delivery(shards_, screen_, std::move(push),
                    {.fingerprint = fingerprint, .sent_before = sent_before});
  absl::StatusOr<Version> version = Attempt(delivery, id, deadline);
  if (!PushScreen::HasRefused(version.status())) NoteOutcome(id, version.ok());
  if (!version.ok()) return Explain(version.status());
  return version;
}

absl::StatusOr<Version> Pusher::Attempt(Delivery& delivery, const PushId& id, absl::Time deadline) {
  // A shard keeps one old version. No shard may finish this step, and so drop the inputs of the one
  // before, while another still needs that one computed.
  const auto* slot = std::get_if<StepSlot>(&id);
  if (slot != nullptr && slot->step > reached_by_all_) {
    TK_RETURN_IF_ERROR(AwaitVersion(slot->step, deadline).status());
  }
  TK_ASSIGN_OR_RETURN(const Version version, delivery.Attempt(id, deadline));
  NoteReachedByAll(version);
  return version;
}

// If the next push went out, some shards would be two ahead, and the stream could not be closed.
absl::Status Pusher::CheckNoGap(const StreamPosition& position) {
  const std::lock_guard lock(gaps_mutex_);
  const auto gap = gaps_.find(position.stream);
  if (gap == gaps_.end() || position.sequence <= gap->second) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("push ", position.sequence, " was not sent, because push ", gap->second,
                   " of its stream is undecided; send that again"));
}

bool Pusher::IsUndecided(const PushId& id) {
  const std::lock_guard lock(gaps_mutex_);
  if (const auto* slot = std::get_if<StepSlot>(&id)) {
    return missing_slots_.contains({slot->step, slot->slot});
  }
  return gaps_.contains(std::get<StreamPosition>(id).stream);
}

void Pusher::NoteOutcome(const PushId& id, bool acknowledged) {
  const std::lock_guard lock(gaps_mutex_);
  if (const auto* slot = std::get_if<StepSlot>(&id)) {
    if (acknowledged) {
      // Every shard has ended the steps before this one.
      missing_slots_.erase(missing_slots_.begin(), missing_slots_.lower_bound({slot->step, 0}));
      missing_slots_.erase({slot->step, slot->slot});
    } else {
      missing_slots_.emplace(slot->step, slot->slot);
    }
    return;
  }
  const auto& position = std::get<StreamPosition>(id);
  const auto gap = gaps_.find(position.stream);
  if (!acknowledged) {
    gaps_[position.stream] = position.sequence;
  } else if (gap != gaps_.end() && gap->second == position.sequence) {
    gaps_.erase(gap);
  }
}

absl::StatusOr<Version> Pusher::SendNext(EncodedPush push, absl::Time deadline) {
  TK_RETURN_IF_ERROR(CheckStepsAreFree(shards_));
  const std::lock_guard lock(turn_mutex_);
  if (next_) {
    return absl::FailedPreconditionError(
        "this push was not sent, because an earlier one is undecided; call Resend first");
  }
  TK_RETURN_IF_ERROR(screen_.Check(push, deadline));
  // Two writers may push the same values, and both must count.
  next_.emplace(
      shards_, screen_, std::move(push),
      Delivery::Options{
          .fingerprint = base::RandomId(), .later_steps = kStepsWhilePrepared, .unique = true});
  next_step_.reset();
  return FinishNext(deadline);
}

absl::StatusOr<Version> Pusher::Resend(absl::Time deadline) {
  const std::lock_guard lock(turn_mutex_);
  if (!next_) return absl::FailedPreconditionError("no push is undecided");
  return FinishNext(deadline);
}

absl::StatusOr<Version> Pusher::FinishNext(absl::Time deadline) {
  absl::StatusOr<Version> version =
      shards_.settings().mode == Mode::kSync ? SendAsStep(deadline) : SendOnLease(deadline);
  if (version.ok() || IsFinal(version.status())) next_.reset();
  if (absl::IsFailedPrecondition(version.status())) lease_.reset();
  if (!version.ok()) return Explain(version.status());
  return version;
}

absl::StatusOr<Version> Pusher::SendOnLease(absl::Time deadline) {
  for (;; lease_.reset()) {
    if (!lease_) {
      TK_ASSIGN_OR_RETURN(lease_, StreamLease::Take(master_, deadline, shards_.stop()));
      next_sequence_ = 1;
    }
    absl::StatusOr<Version> version =
        Attempt(*next_, StreamPosition{lease_->stream(), next_sequence_}, deadline);
    if (version.ok()) ++next_sequence_;
    if (!absl::IsOutOfRange(version.status())) return version;
  }
}

absl::StatusOr<Version> Pusher::SendAsStep(absl::Time deadline) {
  if (!next_step_) {
    TK_ASSIGN_OR_RETURN(next_step_, AwaitVersion(0, deadline));
  }
  while (true) {
    absl::StatusOr<Version> version = Attempt(*next_, StepSlot{*next_step_}, deadline);
    if (!absl::IsAlreadyExists(version.status())) return version;
    version = AwaitVersion(*next_step_ + 1, deadline);
    TK_RETURN_IF_ERROR(WithContext(
        version.status(),
        absl::StrCat("another push has begun step ", *next_step_,
                     ", which ends once every shard has a push for each of its slots")));
    next_step_ = *version;
  }
}

absl::Status Pusher::ReleaseStream(absl::Time deadline) {
  const std::lock_guard lock(turn_mutex_);
  next_.reset();
  if (!lease_) return absl::OkStatus();
  return std::exchange(lease_, nullptr)->Release(deadline, shards_.stop());
}

absl::StatusOr<Version> Pusher::AwaitVersion(Version version, absl::Time deadline) {
  v1::PullRequest nothing;
  *nothing.mutable_at() = proto::ToProto(ReadAt::Minimum(version));
  TK_ASSIGN_OR_RETURN(const auto replies,
                      shards_.AskAll<v1::PullReply>(proto::methods::kPull, nothing, deadline));
  const Version lowest = std::ranges::min_element(replies, {}, &v1::PullReply::version)->version();
  NoteReachedByAll(lowest);
  return lowest;
}

void Pusher::NoteReachedByAll(Version version) {
  Version known = reached_by_all_;
  while (known < version && !reached_by_all_.compare_exchange_weak(known, version)) {
  }
}

}  // namespace tensorkeep::client
