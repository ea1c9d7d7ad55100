#pragma once

#include <optional>
#include <set>
#include <utility>

#include "base/mutex.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// The checkpoints that the job no longer needs. Each is removed once nobody reads it, unless it is
// permanent by then. Thread-safe.
class DiscardedCheckpoints {
 public:
  explicit DiscardedCheckpoints(checkpoint::CheckpointStore store) : store_(std::move(store)) {}

  void Add(Version version);
  // Puts off the removal of the version that a round is working on. Empty once the round has ended.
  void Spare(std::optional<Version> version);
  // Removes those that are temporary and unpinned.
  absl::Status RemoveUnread();

 private:
  const checkpoint::CheckpointStore store_;

  base::Mutex mutex_;  // Held throughout a removal.
  std::set<Version> versions_ ABSL_GUARDED_BY(mutex_);
  std::optional<Version> spared_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::master
