#pragma once

#include <memory>

#include "client/push/delivery.h"
#include "client/shard_set.h"
#include "core/push_id.h"
#include "rpc/channel.h"

namespace tensorkeep::client {

// What a client does differently in sync and in async mode: which identity a push may take, and
// when. Identities have been validated for the mode.
class Writer {
 public:
  static std::unique_ptr<Writer> ForMode(ShardSet& shards, std::shared_ptr<rpc::Channel> master);
  virtual ~Writer() = default;

  // For pushes under an identity that the caller chose. Thread-safe.

  // Whether an earlier attempt under `id` has ended undecided. An error if the push must wait for
  // another that has.
  virtual absl::StatusOr<bool> WasSent(const PushId& id) const = 0;
  virtual absl::StatusOr<Version> Send(Delivery& push, const PushId& id, absl::Time deadline) = 0;
  virtual void NoteOutcome(const PushId& id, bool acknowledged) = 0;

  // For pushes whose identity the writer chooses, one call at a time.

  // Sends the push under the next free identity, or `again` under the one that it had.
  virtual absl::StatusOr<Version> SendNext(Delivery& push, bool again, absl::Time deadline) = 0;
  // Gives back what the writer holds of the job.
  virtual absl::Status Close(absl::Time deadline) = 0;
};

}  // namespace tensorkeep::client
