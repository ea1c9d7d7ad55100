#pragma once

#include <absl/time/time.h>

#include <set>
#include <stop_token>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/store/catalog.h"
#include "checkpoint/store/store.h"
#include "master/runtime/checkpoint_round.h"
#include "master/runtime/discarded_checkpoints.h"
#include "master/service/cluster_service.h"

namespace tensorkeep::master {

// Takes checkpoints of a running job, one at a time: repeats a round until one succeeds, and then
// mirrors, checks and prunes. Thread-safe. ClusterService::Shutdown ends a
// round with CANCELLED.
class Checkpointer {
 public:
  // The caller holds the store's job lock.
  Checkpointer(ClusterService& cluster, checkpoint::CheckpointStore store,
               CheckpointerOptions options);

  // Cluster.Checkpoint, for clients. The handlers refer to this object.
  std::vector<rpc::Method> Methods();

  // Freezes the version that the shards are at, waits while they write it, commits it, and prunes.
  // For an exact version, keep pushes back from when the shards reach it until `on_frozen`. After
  // an error training can go on, and the checkpoints and tags are as they were; except that after
  // DATA_LOSS a damaged one may have been added. If a shard is lost, it starts again once that is
  // back. A checkpoint that is found damaged is saved again, and the last one is read back first.
  absl::StatusOr<TakenCheckpoint> Take(const CheckpointRequest& request = {});

  // Calls `work` while no checkpoint is being taken, unless one still is at the deadline.
  absl::Status BetweenRounds(absl::Time deadline, absl::FunctionRef<void()> work);

  // Copies tags that were set after the newest checkpoint. Waits for a round in progress.
  absl::Status MirrorTags();

  // Removes a checkpoint if it is temporary: now, or after a later round if it is being read. Drop
  // its pin first. Does not wait for a round in progress.
  absl::Status Discard(Version version);

  // Gives up a copy to the mirror, present or future.
  void Stop() { stop_.request_stop(); }

 private:
  absl::Status AwaitTurn(absl::Time deadline);
  void EndTurn();
  absl::StatusOr<TakenCheckpoint> SaveAndMirror(const CheckpointRequest& request);
  // OK or DATA_LOSS.
  absl::Status FindDamage(const TakenCheckpoint& taken, const CheckpointRequest& request) const;
  // ABORTED if the shards found no common version.
  absl::StatusOr<TakenCheckpoint> RunRounds(const CheckpointRequest& request);
  absl::Duration CutTimeout() const;
  void WarnOfDamagedVersions();
  absl::Status Tidy();

  ClusterService& cluster_;
  const checkpoint::CheckpointStore store_;
  const CheckpointerOptions options_;
  std::stop_source stop_;
  DiscardedCheckpoints discarded_;

  base::Mutex turn_mutex_;
  base::CondVar turn_ended_;
  bool taking_ ABSL_GUARDED_BY(turn_mutex_) = false;

  // Only the call that has set `taking_` uses these.
  checkpoint::CatalogCache catalog_;
  std::set<Version> warned_of_;
};

}  // namespace tensorkeep::master
