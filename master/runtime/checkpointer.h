#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/catalog.h"
#include "checkpoint/store/store.h"
#include "core/cluster.h"
#include "master/service/cluster_service.h"

namespace tensorkeep::v1 {
class Round;
}

namespace tensorkeep::master {

struct CheckpointerOptions {
  int64_t keep = 0;               // How many permanent checkpoints to keep. 0: all.
  std::string job;                // Stored in every manifest.
  IncarnationId incarnation = 0;  // Of the shards' logs, if they keep any.
  uint64_t job_id = 0;
  checkpoint::CheckpointMirror* mirror = nullptr;  // Gets each permanent checkpoint. May be null.
  // Given each frozen version. Returns what the manifest keeps of a script's stages, or why the
  // version cannot be saved. May be empty.
  std::function<absl::StatusOr<std::string>(Version)> stages;
  std::function<void(const checkpoint::Manifest&)> on_permanent;  // May be empty.
  // Told what went wrong beside a checkpoint that stands. May be empty.
  std::function<void(const absl::Status&)> on_warning;
  // Whether the job has had a signal, and so may soon be killed. May be empty.
  std::function<bool()> interrupted;
  // How long a round keeps trying to find a moment at which all shards agree.
  absl::Duration cut_patience = absl::Seconds(60);
};

struct CheckpointRequest {
  bool temporary = false;  // Lasts until Discard.
  bool last = false;       // The shards take no update after it.
  std::string tag;         // May be empty.
  bool move_tag = false;   // Otherwise a tag that another version has is ALREADY_EXISTS.
  // Called once all shards have frozen the version, and pushes may go on: again if the round has to
  // be repeated. May be empty.
  std::function<void(Version)> on_frozen;
  // No round starts after this. One that has started runs to its end.
  absl::Time deadline = absl::InfiniteFuture();
};

struct TakenCheckpoint {
  checkpoint::Manifest manifest;
  bool is_new = true;  // Otherwise the version had a checkpoint already.
  checkpoint::CheckpointPin pin;
  bool slots_pending = false;    // The shards had slots of the next step, which it does not hold.
  bool tensors_pending = false;  // A tensor was declared or dropped after it was saved.
  absl::Status mirrored;
};

// Takes checkpoints of a running job, one at a time. Thread-safe. ClusterService::Shutdown ends a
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

  // Removes a checkpoint if it is temporary: now, or after a later round if it is being read. Drop
  // its pin first. Does not wait for a round in progress.
  absl::Status Discard(Version version);

  // Gives up a copy to the mirror, present or future.
  void Stop() { stop_.request_stop(); }

 private:
  // What a round has changed before its commit, to be undone if it fails.
  struct Undo {
    std::optional<Version> version;
    bool was_discarded = false;
    // The version's earlier checkpoint, if the round is to replace it.
    std::optional<std::filesystem::path> set_aside;
    checkpoint::CheckpointInfo replaced;
  };

  absl::StatusOr<TakenCheckpoint> SaveAndMirror(const CheckpointRequest& request);
  // OK or DATA_LOSS.
  absl::Status FindDamage(const TakenCheckpoint& taken, const CheckpointRequest& request) const;
  // ABORTED if the shards found no common version.
  absl::StatusOr<TakenCheckpoint> RunRounds(const CheckpointRequest& request);
  absl::StatusOr<TakenCheckpoint> RunRound(client::ShardSet& shards,
                                           const CheckpointRequest& request);
  absl::Status EndRound(const v1::Round& round);
  absl::Status Revert(const Undo& undo);
  // The versions that have the request's tag, if this one may take it.
  absl::StatusOr<std::vector<Version>> CheckTag(Version version, const CheckpointRequest& request);
  // Whether the version has a checkpoint that can stand for the shards' state. Sets aside one that
  // is damaged, or empty and out of date.
  absl::StatusOr<bool> IsSaved(client::ShardSet& shards, Version version, Undo& undo);
  absl::StatusOr<bool> LacksTensorChange(client::ShardSet& shards, Version version,
                                         const CheckpointRequest& request) const;
  // These pin the version, and mark it as the request asks.
  absl::StatusOr<TakenCheckpoint> SaveNew(client::ShardSet& shards, const v1::Round& round,
                                          const std::string& stages,
                                          const CheckpointRequest& request, const Undo& undo);
  absl::StatusOr<TakenCheckpoint> KeepSaved(client::ShardSet& shards, Version version,
                                            const CheckpointRequest& request);
  absl::Duration CutPatience(Mode mode) const;
  void Warn(const absl::Status& error) const;
  void WarnOfDamagedVersions();
  absl::Status Tidy();
  absl::Status RemoveDiscarded();

  ClusterService& cluster_;
  const checkpoint::CheckpointStore store_;
  const CheckpointerOptions options_;
  std::stop_source stop_;

  std::mutex turn_mutex_;
  std::condition_variable turn_ended_;
  bool taking_ = false;
  // For the call whose turn it is.
  checkpoint::CatalogCache catalog_;
  std::set<Version> warned_of_;

  std::mutex removal_mutex_;  // Orders removals with changes of mind. Guards what follows.
  std::set<Version> discarded_;
};

}  // namespace tensorkeep::master
