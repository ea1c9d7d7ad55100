#pragma once

#include <memory>
#include <optional>

#include "base/mutex.h"
#include "ps/model/live_model.h"
#include "ps/update/declarations.h"
#include "ps/update/journal.h"
#include "ps/update/prepared_pushes.h"
#include "ps/update/sequencer.h"
#include "ps/update/stream_table.h"

namespace tensorkeep::ps {

// Holds pushes back while the master finds a cut. It ends by itself, so a master that fails in
// mid-round costs only a pause.
struct Fence {
  static constexpr absl::Duration kLifetime = absl::Seconds(2);

  absl::Time expiry;
  std::optional<Cut> cut;  // Once it is known, the pushes that belong to it pass.
};

// A shard's changes happen one at a time, in the order in which they take this mutex, and the log
// records that order. The members own their state, and have no lock of their own.
struct UpdateOrder {
  explicit UpdateOrder(LiveModel& model);

  bool PassesFence(const PushId& id) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  // Waits until no fence holds the push back.
  void AwaitFence(const PushId& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void LowerFence() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Drops the prepared pushes that have no identity left to take.
  void ExpirePrepared(Version now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Starts the log's next segment with all that a checkpoint does not hold. Returns its number, or
  // 0 if there is no log.
  absl::StatusOr<uint64_t> RollLog() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Whether a version is the same pushes on every shard. In async mode shards take pushes in
  // different orders, so only a checkpoint is.
  const bool versions_agree;

  base::Mutex mutex;
  base::CondVar fence_changed;  // Or a push has passed the fence.

  Journal journal ABSL_GUARDED_BY(mutex);
  Declarations declarations ABSL_GUARDED_BY(mutex);
  StreamTable streams ABSL_GUARDED_BY(mutex);
  PreparedPushes prepared ABSL_GUARDED_BY(mutex);
  const std::unique_ptr<Sequencer> sequencer ABSL_PT_GUARDED_BY(mutex);
  std::optional<Fence> fence ABSL_GUARDED_BY(mutex);
  bool frozen ABSL_GUARDED_BY(mutex) = false;  // A save holds a version, so rows must not move.
};

}  // namespace tensorkeep::ps
