#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "client/delivery.h"
#include "client/push_encoder.h"
#include "client/push_screen.h"
#include "client/shard_set.h"
#include "client/stream_lease.h"

namespace tensorkeep::client {

// Gives pushes their identities and their order, and keeps the client's leased stream. Thread-safe.
class Pusher {
 public:
  Pusher(ShardSet& shards, std::shared_ptr<rpc::Channel> master)
      : shards_(shards), master_(std::move(master)), screen_(shards) {}

  PushScreen& screen() { return screen_; }

  absl::StatusOr<Version> Send(EncodedPush push, const PushId& id, absl::Time deadline);

  // On the leased stream, or as the next step that is free. A push that ends undecided is kept for
  // Resend.
  absl::StatusOr<Version> SendNext(EncodedPush push, absl::Time deadline);
  absl::StatusOr<Version> Resend(absl::Time deadline);
  absl::Status ReleaseStream(absl::Time deadline);

  // Waits until every shard has reached `version`, and returns the lowest that one is at.
  absl::StatusOr<Version> AwaitVersion(Version version, absl::Time deadline);
  // Every shard has been seen at `version` or later.
  void NoteReachedByAll(Version version);

 private:
  absl::StatusOr<Version> Attempt(Delivery& delivery, const PushId& id, absl::Time deadline);
  absl::Status CheckNoGap(const StreamPosition& position);
  bool IsUndecided(const PushId& id);
  void NoteOutcome(const PushId& id, bool acknowledged);

  // These need `turn_mutex_`, and send `next_`.
  absl::StatusOr<Version> FinishNext(absl::Time deadline);
  absl::StatusOr<Version> SendOnLease(absl::Time deadline);
  absl::StatusOr<Version> SendAsStep(absl::Time deadline);

  ShardSet& shards_;
  const std::shared_ptr<rpc::Channel> master_;
  PushScreen screen_;
  std::atomic<Version> reached_by_all_ = 0;

  // The pushes that ended undecided, of those whose identity the caller chose.
  std::mutex gaps_mutex_;
  std::map<StreamId, int64_t> gaps_;                     // Each stream's sequence.
  std::set<std::pair<Version, int32_t>> missing_slots_;  // Step and slot.

  // Held for a whole push without an identity, since each follows from the one before.
  std::mutex turn_mutex_;
  std::optional<Delivery> next_;  // Under way, or undecided.
  std::optional<Version> next_step_;
  std::unique_ptr<StreamLease> lease_;
  int64_t next_sequence_ = 1;
};

}  // namespace tensorkeep::client
