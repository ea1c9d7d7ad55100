#include "client/pusher.h"

#include <algorithm>

#include "proto/convert.h"
#include "proto/methods.h"
#include "proto/shard_convert.h"

namespace tensorkeep {
namespace {

// INVALID_ARGUMENT is kept for refusals, which promise that nothing changed.
absl::Status Undecided(const absl::Status& cause) {
  if (absl::IsAborted(cause)) return cause;  // The job has rolled back.
  if (absl::IsFailedPrecondition(cause)) {
    return WithContext(cause, "the push was not acknowledged, and cannot be under this identity");
  }
  return {
      absl::IsInvalidArgument(cause) ? absl::StatusCode::kInternal : cause.code(),
      absl::StrCat("the push is undecided, and sending it again completes it: ", cause.message())};
}

}  // namespace

absl::StatusOr<Version> Pusher::Send(const EncodedPush& push, const PushId& id,
                                     absl::Time deadline) {
  TK_RETURN_IF_ERROR(Validate(id, shards_.settings().mode));
  TK_RETURN_IF_ERROR(CheckRecords(id, push.has_gradients));
  const auto* position = std::get_if<StreamPosition>(&id);
  if (position != nullptr) TK_RETURN_IF_ERROR(CheckNoGap(*position));
  if (!IsUndecided(id)) TK_RETURN_IF_ERROR(screen_.Check(push, deadline));
  return SendScreened(push, id, deadline);
}

absl::StatusOr<Version> Pusher::SendScreened(const EncodedPush& push, const PushId& id,
                                             absl::Time deadline) {
  absl::StatusOr<Version> version = Deliver(push, id, deadline);
  NoteOutcome(id, version.ok());
  if (!version.ok()) return Undecided(version.status());
  NoteReachedByAll(*version);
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

absl::StatusOr<Version> Pusher::Deliver(const EncodedPush& push, const PushId& id,
                                        absl::Time deadline) {
  // A shard keeps one old version. No shard may finish this step, and so drop the inputs of the one
  // before, while another still needs that one computed.
  const auto* slot = std::get_if<StepSlot>(&id);
  if (slot != nullptr && slot->step > reached_by_all_) {
    v1::PullRequest nothing;
    *nothing.mutable_at() = ToProto(ReadAt::Minimum(slot->step));
    TK_RETURN_IF_ERROR(shards_.AskAll<v1::PullReply>(methods::kPull, nothing, deadline).status());
  }

  v1::PushRequest head;
  SetPushId(id, head);
  if (push.computed_at) head.set_read_version(*push.computed_at);
  std::vector<v1::PushReply> replies(shards_.size());
  std::vector<ShardCall> calls;
  calls.reserve(replies.size());
  for (int32_t shard = 0; shard < shards_.size(); ++shard) {
    calls.push_back({shard,
                     {.method = methods::kPush,
                      .requests = push.shards[shard].ToMessages(head),
                      .on_reply = [&reply = replies[shard]](
                                      const Bytes& bytes) { return rpc::Parse(bytes, reply); },
                      .one_reply = true}});
  }
  TK_RETURN_IF_ERROR(shards_.Run(calls, deadline));
  for (const v1::PushReply& reply : replies) {
    if (reply.short_of_memory()) screen_.NoteShortOfMemory();
    for (const auto& dropped : reply.dropped())
      screen_.NoteGeneration(dropped.first, dropped.second);
  }
  return std::ranges::min_element(replies, {}, &v1::PushReply::version)->version();
}

absl::StatusOr<Version> Pusher::SendNext(EncodedPush push, absl::Time deadline) {
  TK_RETURN_IF_ERROR(Validate(StreamPosition{}, shards_.settings().mode));
  const std::lock_guard lock(stream_mutex_);
  if (undecided_) {
    return absl::FailedPreconditionError(
        "this push was not sent, because an earlier one is undecided; call Resend first");
  }
  TK_RETURN_IF_ERROR(screen_.Check(push, deadline));
  undecided_ = std::move(push);
  return SendUndecided(deadline);
}

absl::StatusOr<Version> Pusher::Resend(absl::Time deadline) {
  const std::lock_guard lock(stream_mutex_);
  if (!undecided_) return absl::FailedPreconditionError("no push is undecided");
  return SendUndecided(deadline);
}

absl::StatusOr<Version> Pusher::SendUndecided(absl::Time deadline) {
  if (!lease_) {
    auto lease = StreamLease::Take(master_, deadline, shards_.stop());
    if (!lease.ok()) return Undecided(lease.status());
    lease_ = *std::move(lease);
    next_sequence_ = 1;
  }
  TK_ASSIGN_OR_RETURN(
      const Version version,
      SendScreened(*undecided_, StreamPosition{lease_->stream(), next_sequence_}, deadline));
  undecided_.reset();
  ++next_sequence_;
  return version;
}

absl::Status Pusher::ReleaseStream(absl::Time deadline) {
  const std::lock_guard lock(stream_mutex_);
  undecided_.reset();
  if (!lease_) return absl::OkStatus();
  return std::exchange(lease_, nullptr)->Release(deadline, shards_.stop());
}

void Pusher::NoteReachedByAll(Version version) {
  Version known = reached_by_all_;
  while (known < version && !reached_by_all_.compare_exchange_weak(known, version)) {
  }
}

}  // namespace tensorkeep
