#pragma once

#include <absl/functional/function_ref.h>

#include <set>
#include <utility>

#include "base/mutex.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// The checkpoints that the job no longer needs. Each is removed once nobody reads it, unless it is
// permanent or a round claims its version first. Thread-safe.
class DiscardedCheckpoints {
 public:
  explicit DiscardedCheckpoints(checkpoint::CheckpointStore store) : store_(std::move(store)) {}

  void Add(Version version);
  // Keeps the version from being removed. True if it had been discarded.
  bool Reclaim(Version version);
  // Removes those that are temporary and unpinned.
  absl::Status RemoveUnread();
  // Calls `change` while no checkpoint is being removed.
  absl::Status WithRemovalsHeld(absl::FunctionRef<absl::Status()> change);

 private:
  const checkpoint::CheckpointStore store_;

  base::Mutex mutex_;  // Held throughout a removal.
  std::set<Version> versions_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::master
