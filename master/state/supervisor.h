#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "launcher/node.h"
#include "master/state/job_events.h"
#include "master/state/job_status.h"
#include "master/state/ledger.h"

namespace tensorkeep::master {

// More memory is not to be had by trying again, whatever progress comes in between.
inline constexpr int32_t kMaxOutOfMemoryKills = 3;

// When a node is given up on, and when a job is.
struct RestartPolicy {
  absl::Duration heartbeat_timeout = absl::Seconds(10);
  // For a worker to finish a task that waits for no other, or to ask for one.
  absl::Duration task_timeout = absl::Minutes(5);
  // For a shard that is alive to come up, beyond what loading may take, or to replay a version.
  absl::Duration stall_timeout = absl::Minutes(10);
  // For a pod to be scheduled and started, if the job cannot go on without it.
  absl::Duration pending_timeout = absl::Minutes(30);
  // Of one node, with no progress in between.
  int32_t max_restarts = 10;
  // Added to a worker's time to ask for its first task.
  absl::Duration preparation_time;
};

// What a node's end means for its job.
struct Departure {
  enum class Kind : uint8_t {
    kUnneeded,   // It was no longer wanted.
    kSucceeded,  // A worker exited with code 0.
    kReplaced,   // Another process will take its place.
    kFailed,     // It exited with an error of its own, which would only recur.
    kCrashLoop,
    kOutOfMemory,  // Once too often.
  };

  Kind kind = Kind::kUnneeded;
  int32_t rank = 0;
  bool excused = false;  // It was ended on request, or gave up waiting for a shard.
  bool stuck = false;
  bool was_serving = false;
  std::string cause;
  std::optional<launcher::NodeId> successor;  // If it is replaced.
};

// Keeps a process in each of a job's places: a shard's under its id, and a worker's under a new one
// each time. Part of the master's pure state.
class Supervisor {
 public:
  // `past` is the status that an earlier master or incarnation left. Worker commands need not send
  // heartbeats, so each is watched only from its first.
  Supervisor(const RestartPolicy& policy, int32_t shards, bool worker_commands,
             const JobStatus& past, std::span<const launcher::Survivor> survivors = {});

  void StartShards(Ledger& ledger);
  // Returns the workers that are no longer wanted. The first call adopts or ends the survivors.
  std::vector<int32_t> ScaleWorkers(int32_t count, Ledger& ledger);
  // No worker is replaced from now on, and how one ends makes no difference.
  void ReleaseWorkers();

  void Started(const event::NodeStarted& started, Ledger& ledger);
  void Registered(int32_t shard);
  // True if the shard serves, and has passed the last version heard from it.
  bool HeardShard(int32_t shard, Version version);
  void Measured(int32_t shard, const ShardSize& size) { shards_.at(shard).size = size; }
  void HeardWorker(int32_t worker, bool leaving);
  // Restarts the worker's time for a task.
  void Answered(int32_t worker);
  // The failures so far no longer count towards the limit.
  void Progressed() { ++progress_; }

  // Kills a node and replaces it, as no failure.
  void Replace(launcher::NodeId node, Ledger& ledger);
  // A shard is to be replaced, as no failure, once a checkpoint has saved what it holds.
  void ReplaceAfterCheckpoint(int32_t shard);
  void CheckpointBegan();
  void CheckpointEnded(Ledger& ledger);

  Departure Exited(const launcher::NodeExit& exit, Ledger& ledger);
  // One that has to back off is launched by a later Pass.
  void LaunchIfDue(launcher::NodeId successor, Ledger& ledger);

  // Launches the nodes whose back-off is over, and kills those that have gone silent. A node that
  // has served for a while counts as progress in a job that `may_idle`.
  void Pass(absl::Duration elapsed, bool may_idle, Ledger& ledger);
  // Kills the workers that have been busy for too long since they last were not.
  void PassBusy(absl::Duration elapsed, absl::FunctionRef<bool(int32_t)> is_busy, Ledger& ledger);

  bool IsCurrent(const event::ShardLaunch& from) const;
  bool Serves(int32_t shard) const { return shards_.at(shard).stage == Stage::kServing; }
  bool all_shards_serve() const { return serving_shards_ == std::ssize(shards_); }
  // The highest version heard from a shard while it served.
  Version VersionOf(int32_t shard) const { return shards_.at(shard).version; }
  // A shard that has been coming up for longer than this.
  std::optional<int32_t> StalledShard(absl::Duration limit) const;
  // A node that can never start, or one that the job needs and that has been pending for this long.
  std::optional<launcher::NodeInfo> StrandedNode(absl::Duration limit) const;
  // Of one of Workers(). Empty unless it is pending.
  std::optional<absl::Duration> PendingFor(int32_t worker) const;

  bool IsRunning(launcher::NodeId node) const;
  bool IsWanted(launcher::NodeId node) const;
  bool WasLaunched(int32_t worker) const { return worker >= 0 && worker < next_worker_; }
  bool AwaitsCheckpoint(int32_t shard) const;
  // Those of the ranks that run or are about to.
  std::vector<int32_t> Workers() const;
  std::vector<int32_t> FinishedRanks() const;
  bool has_workers() const { return ended_ranks_ < worker_count(); }
  int64_t worker_count() const { return std::ssize(ranks_); }

  // Adds the shards and the workers to a status's nodes, and sets their active counts.
  void Describe(JobStatus& status) const;

 private:
  enum class Stage : uint8_t { kWaiting, kStarting, kServing, kSucceeded, kFailed };
  // Why a node is on its way out, in rising order of precedence.
  enum class Notice : uint8_t {
    kNone,
    kCheckpointWanted,
    kCheckpointBegun,
    kSilent,
    kStuck,
    kReplaced,
    kUnwanted,
  };

  struct Place {
    bool running() const { return stage == Stage::kStarting || stage == Stage::kServing; }
    bool pending() const { return stage == Stage::kStarting && info.pending && !silent; }

    launcher::NodeId node;
    int32_t rank = 0;
    int32_t launch = 0;
    int32_t failures = 0;
    int64_t progress_at_failure = 0;
    int32_t out_of_memory_kills = 0;
    Version version = 0;

    // Of the present process.
    Stage stage = Stage::kWaiting;
    Notice notice = Notice::kNone;
    launcher::NodeInfo info;
    absl::Duration pending_for;
    absl::Duration back_off;
    absl::Duration in_stage;  // For a shard that replays: since its version last rose.
    Version replayed = 0;
    std::optional<ShardSize> size;
    std::optional<absl::Duration> silent;  // Empty while no heartbeat is expected.
    absl::Duration busy;
    bool has_asked = false;               // For a task.
    std::optional<absl::Duration> grace;  // Left before it is killed.
  };

  Place* Find(launcher::NodeId node);
  const Place* Find(launcher::NodeId node) const;
  bool HoldsItsRank(const Place& worker) const;
  void AddWorker(int32_t rank);
  void Launch(Place& place, Ledger& ledger);
  void End(Place& place, Notice notice, bool by_force, Ledger& ledger);
  Departure Judge(Place& place, const launcher::NodeExit& exit) const;
  launcher::NodeId Vacate(Place& place, int32_t failures);
  void Pass(Place& place, absl::Duration elapsed, bool may_idle, Ledger& ledger);

  RestartPolicy policy_;
  bool worker_commands_;
  std::vector<Place> shards_;
  int64_t serving_shards_ = 0;
  std::map<int32_t, Place> workers_;  // By id.
  std::map<int32_t, int32_t> ranks_;  // The id of each rank's latest worker.
  int64_t ended_ranks_ = 0;           // Whose worker has gone for good.
  // By rank, until this master starts its own. Another may have to take over before that.
  std::vector<NodeStatus> past_workers_;
  std::vector<launcher::Survivor> surviving_workers_;
  int32_t next_worker_ = 0;
  int64_t progress_ = 0;
};

}  // namespace tensorkeep::master
