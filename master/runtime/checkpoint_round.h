#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <string>

#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/catalog.h"
#include "checkpoint/store/store.h"
#include "client/shard_set.h"
#include "core/cluster.h"
#include "master/runtime/discarded_checkpoints.h"
#include "master/service/cluster_service.h"

namespace tensorkeep::master {

struct CheckpointerOptions {
  // Passes an error to `on_warning`, unless it only says that the job is ending.
  void Warn(const absl::Status& error) const {
    if (!error.ok() && !absl::IsCancelled(error) && on_warning) on_warning(error);
  }

  int64_t keep = 0;  // How many permanent checkpoints to keep. 0: all.
  std::string job;   // Stored in every manifest.
  bool shards_keep_logs = false;
  uint64_t job_id = 0;
  checkpoint::CheckpointMirror* mirror = nullptr;  // Gets each permanent checkpoint. May be null.
  bool only_mirror_lasts = false;                  // The store goes with the master's machine.
  // Given each frozen version. Returns what the manifest keeps of a script's stages, or why the
  // version cannot be saved. May be empty.
  std::function<absl::StatusOr<std::string>(Version)> stages;
  // Adds to a manifest what else the job has on record, before the commit. May be empty.
  std::function<absl::Status(checkpoint::Manifest&)> amend;
  std::function<void(const checkpoint::Manifest&)> on_permanent;  // May be empty.
  // Told what went wrong beside a checkpoint that stands. May be empty.
  std::function<void(const absl::Status&)> on_warning;
  // Whether the job has had a signal, and so may soon be killed. May be empty.
  std::function<bool()> interrupted;
  // How long a round keeps trying to find a moment at which all shards agree.
  absl::Duration cut_timeout = absl::Seconds(60);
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

// What the rounds of one job share. One round uses it at a time.
struct RoundContext {
  ClusterService& cluster;
  const checkpoint::CheckpointStore& store;
  const CheckpointerOptions& options;
  checkpoint::CatalogCache& catalog;
  DiscardedCheckpoints& discarded;
};

// One attempt at a checkpoint: freezes the shards at a cut, has them write it, commits it, and lets
// them go on. After an error the store is as it was. ABORTED if the shards found no common version.
absl::StatusOr<TakenCheckpoint> RunRound(const RoundContext& context, client::ShardSet& shards,
                                         const CheckpointRequest& request);

// Whether another round may do better: a shard that is frozen or cut off is about to be replaced.
bool IsWorthRetrying(const absl::Status& error);

}  // namespace tensorkeep::master
