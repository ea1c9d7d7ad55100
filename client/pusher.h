#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "client/push_encoder.h"
#include "client/push_screen.h"
#include "client/shard_set.h"
#include "client/stream_lease.h"

namespace tensorkeep {

// Delivers encoded pushes to every shard, and keeps the client's leased stream. Thread-safe.
class Pusher {
 public:
  Pusher(ShardSet& shards, std::shared_ptr<rpc::Channel> master)
      : shards_(shards), master_(std::move(master)), screen_(shards) {}

  PushScreen& screen() { return screen_; }

  absl::StatusOr<Version> Send(const EncodedPush& push, const PushId& id, absl::Time deadline);

  // On the leased stream. A push that ends undecided is kept for Resend.
  absl::StatusOr<Version> SendNext(EncodedPush push, absl::Time deadline);
  absl::StatusOr<Version> Resend(absl::Time deadline);
  absl::Status ReleaseStream(absl::Time deadline);

  // Every shard has been seen at `version` or later.
  void NoteReachedByAll(Version version);

 private:
  absl::StatusOr<Version> SendScreened(const EncodedPush& push, const PushId& id,
                                       absl::Time deadline);
  absl::StatusOr<Version> Deliver(const EncodedPush& push, const PushId& id, absl::Time deadline);
  absl::Status CheckNoGap(const StreamPosition& position);
  bool IsUndecided(const PushId& id);
  void NoteOutcome(const PushId& id, bool acknowledged);
  absl::StatusOr<Version> SendUndecided(absl::Time deadline);

  ShardSet& shards_;
  const std::shared_ptr<rpc::Channel> master_;
  PushScreen screen_;
  std::atomic<Version> reached_by_all_ = 0;

  // The pushes that ended undecided.
  std::mutex gaps_mutex_;
  std::map<StreamId, int64_t> gaps_;                     // Each stream's sequence.
  std::set<std::pair<Version, int32_t>> missing_slots_;  // Step and slot.

  // Held for a whole push, since a stream has one in flight at a time.
  std::mutex stream_mutex_;
  std::unique_ptr<StreamLease> lease_;
  int64_t next_sequence_ = 1;
  std::optional<EncodedPush> undecided_;
};

}  // namespace tensorkeep
