#include "client/delivery.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <utility>

#include "core/hash.h"
#include "proto/methods.h"
#include "proto/shard_convert.h"

namespace tensorkeep {
namespace {

// A prepared push that stays behind costs only memory, and only until its identity is used.
constexpr absl::Duration kDiscardTimeout = absl::Seconds(10);

template <class Reply>
void NoteDrops(const std::vector<Reply>& replies, PushScreen& screen) {
  for (const Reply& reply : replies) {
    for (const auto& [name, generation] : reply.dropped()) screen.NoteGeneration(name, generation);
  }
}

}  // namespace

Fingerprint FingerprintOf(const EncodedPush& push, const PushId& id) {
  const auto* slot = std::get_if<StepSlot>(&id);
  if (slot != nullptr ? slot->minibatch : !IsLeased(std::get<StreamPosition>(id).stream)) {
    return kNoFingerprint;
  }
  v1::PushRequest head;
  SetPushId(id, head);
  uint64_t hash = 0;
  for (const Outbox& part : push.shards) {
    for (const Bytes& message : part.ToMessages(head))
      hash = HashCombine(hash, HashPieces(message));
  }
  return hash | 1;
}

Delivery::Delivery(ShardSet& shards, PushScreen& screen, EncodedPush push, Options options)
    : shards_(shards),
      screen_(screen),
      push_(std::move(push)),
      options_(options),
      two_phases_(screen.IsLarge(push_)),
      sent_(options.sent_before) {}

bool Delivery::MayHaveRival(const PushId& id) const {
  return std::holds_alternative<StepSlot>(id) && options_.fingerprint != kNoFingerprint;
}

absl::StatusOr<Version> Delivery::Attempt(const PushId& id, absl::Time deadline) {
  if (!two_phases_ && !(MayHaveRival(id) && shards_.size() > 1)) return PushAtOnce(id, deadline);
  for (;; prepared_ = false) {
    if (!prepared_) TK_RETURN_IF_ERROR(Prepare(id, deadline));
    absl::StatusOr<Version> version = Commit(id, deadline);
    if (!absl::IsNotFound(version.status())) return version;  // Otherwise it has expired.
  }
}

template <class Reply>
std::vector<ShardCall> Delivery::Carry(const char* method, const PushId& id,
                                       std::vector<Reply>& replies) {
  v1::PushRequest head;
  SetPushId(id, head);
  head.set_fingerprint(options_.fingerprint);
  if (push_.computed_at) head.set_read_version(*push_.computed_at);
  replies.resize(shards_.size());
  std::vector<ShardCall> calls;
  calls.reserve(replies.size());
  for (int32_t shard = 0; shard < shards_.size(); ++shard) {
    calls.push_back({shard,
                     {.method = method,
                      .requests = push_.shards[shard].ToMessages(head),
                      .on_reply = [&reply = replies[shard]](
                                      const Bytes& bytes) { return rpc::Parse(bytes, reply); },
                      .one_reply = true}});
  }
  return calls;
}

absl::Status Delivery::Prepare(PushId id, absl::Time deadline) {
  if (auto* slot = std::get_if<StepSlot>(&id)) slot->step += options_.later_steps;
  std::vector<v1::PrepareReply> replies;
  std::vector<ShardCall> calls = Carry(methods::kPrepare, id, replies);
  absl::Status status = shards_.Run(calls, deadline);
  NoteDrops(replies, screen_);
  prepared_ = status.ok();
  if (!absl::IsResourceExhausted(status)) return status;

  // What a shard held already is another sender's, who may have committed it on shard 0.
  const v1::Receipt receipt = ToProto(Receipt{id, options_.fingerprint});
  v1::Empty ignored;
  calls.clear();
  for (int32_t shard = 0; shard < shards_.size(); ++shard) {
    if (!replies[shard].added()) continue;
    calls.push_back({shard, rpc::UnaryCall(nullptr, methods::kDiscard, receipt, ignored)});
  }
  shards_.Run(calls, absl::Now() + kDiscardTimeout).IgnoreError();
  return sent_ || in_part_ ? status : PushScreen::Refusal(status);
}

absl::StatusOr<Version> Delivery::Commit(const PushId& id, absl::Time deadline) {
  const v1::Receipt receipt = ToProto(Receipt{id, options_.fingerprint});
  std::vector<v1::PushReply> replies(shards_.size());
  std::vector<ShardCall> calls;
  calls.reserve(replies.size());
  for (int32_t shard = 0; shard < shards_.size(); ++shard) {
    calls.push_back({shard, rpc::UnaryCall(nullptr, methods::kCommit, receipt, replies[shard])});
  }
  return Apply(id, calls, replies, deadline);
}

absl::StatusOr<Version> Delivery::PushAtOnce(const PushId& id, absl::Time deadline) {
  const bool untouched = !sent_ && !in_part_;
  std::vector<v1::PushReply> replies;
  std::vector<ShardCall> calls = Carry(methods::kPush, id, replies);
  absl::StatusOr<Version> version = Apply(id, calls, replies, deadline);
  NoteDrops(replies, screen_);
  // Asking for a later slot need not carry the data each time.
  if (absl::IsAlreadyExists(version.status())) two_phases_ = true;

  const auto had_no_room = [](const ShardCall& call) {
    return call.attempts == 1 && absl::IsResourceExhausted(call.call.status);
  };
  if (!untouched || !std::ranges::all_of(calls, had_no_room)) return version;
  sent_ = false;
  screen_.NoteShortOfMemory();
  TK_RETURN_IF_ERROR(screen_.Check(push_, deadline));
  return version;
}

absl::StatusOr<Version> Delivery::Apply(const PushId& id, std::vector<ShardCall>& calls,
                                        const std::vector<v1::PushReply>& replies,
                                        absl::Time deadline) {
  std::span<ShardCall> rest = calls;
  const bool sent_before = std::exchange(sent_, true);
  if (MayHaveRival(id)) {
    const absl::Status decided = shards_.Run(rest.first(1), deadline);
    if (absl::IsAlreadyExists(decided)) {
      sent_ = false;
      return PushScreen::Refusal(decided);
    }
    if (absl::IsNotFound(decided)) sent_ = sent_before;
    TK_RETURN_IF_ERROR(decided);
    rest = rest.subspan(1);
  }
  for (ShardCall& call : rest) call.tolerated = absl::StatusCode::kOutOfRange;
  const absl::Status status = rest.empty() ? absl::OkStatus() : shards_.Run(rest, deadline);
  // Other shards may have taken it, so it cannot move to another identity.
  if (absl::IsAlreadyExists(status)) return absl::FailedPreconditionError(status.message());
  TK_RETURN_IF_ERROR(status);
  if (std::ranges::any_of(replies, &v1::PushReply::short_of_memory)) screen_.NoteShortOfMemory();

  const auto has_it = [](const ShardCall& call) { return call.call.status.ok(); };
  const auto lacking = std::ranges::find_if_not(calls, has_it);
  if (lacking == calls.end()) {
    return std::ranges::min_element(replies, {}, &v1::PushReply::version)->version();
  }
  for (const ShardCall& call : calls) {
    if (!has_it(call)) continue;
    push_.shards[call.shard] = push_.shards[call.shard].Emptied();
    in_part_ = true;
  }
  sent_ = prepared_ = false;
  return lacking->call.status;
}

}  // namespace tensorkeep
