#pragma once

#include <absl/time/time.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/job_facts.h"
#include "master/state/job_shape.h"
#include "master/state/nodes/standby.h"
#include "master/state/nodes/supervised_node.h"

namespace tensorkeep::master {

// Keeps a process running for each shard, under the shard's id, and finds out when one has lost
// updates. A shard that has a standby in step is replaced by that. What an earlier process of a
// shard says changes nothing.
class ShardSupervisor {
 public:
  explicit ShardSupervisor(const JobShape& shape);

  void LaunchAll(const JobFacts& job, Decisions& decisions);
  void Started(const event::NodeStarted& started, Decisions& decisions);
  // Asks for the reconciliation once all shards of a starting job have registered.
  void Registered(const event::ShardRegistered& registered, const JobFacts& job,
                  Decisions& decisions);
  void Reconciled(Version version);
  // True if it is from a shard that serves, and whose version has risen.
  bool Heard(const event::ShardHeard& heard, Decisions& decisions);
  void HungUp(const event::ShardLaunch& from, Decisions& decisions);
  void LogLost(const event::LogLost& lost, Decisions& decisions) const;
  void Exited(const launcher::NodeExit& exit, const JobFacts& job, Decisions& decisions);

  // A running shard has had SIGTERM. True if it now waits for a checkpoint, and did not before.
  bool Preempted(int32_t shard, const JobFacts& job, Decisions& decisions);
  // Replaces a running shard, as no failure. True if it has no log, and so waits for a checkpoint.
  bool Restart(int32_t shard, Decisions& decisions);
  void RestartStandby(int32_t shard, Decisions& decisions);
  // Only a checkpoint that began after a shard asked for one lets that shard go.
  void CheckpointBegan();
  void CheckpointEnded(Decisions& decisions);
  // The rollback that follows the next checkpoint, as a shard waits for that to leave with its log.
  std::optional<verdict::RollBack> PlannedRollBack() const;

  // Relaunches and kills shards, and gives up on one that does not come up. `load_time` is what
  // loading the newest checkpoint may take.
  void Pass(absl::Duration elapsed, absl::Duration load_time, const JobFacts& job,
            Decisions& decisions);

  // Goes on counting from the shards that these have replaced.
  void Succeed(const ShardSupervisor& old);

  int32_t size() const { return static_cast<int32_t>(shards_.size()); }
  int32_t pair() const { return pair_; }
  std::vector<launcher::NodeId> RunningNodes() const;
  // Of a shard's primary.
  bool IsCurrent(const event::ShardLaunch& from) const;
  // Of a primary or a standby.
  bool IsWanted(const event::ShardLaunch& from) const;
  bool HasStandby(int32_t shard) const;
  bool all_standbys_in_step() const { return std::ranges::all_of(standbys_, &Standby::in_step); }
  bool IsWanted(int32_t shard) const { return Has(shard) && shards_[shard].wanted(); }
  bool Serves(const event::ShardLaunch& from) const;
  bool all_serve() const { return serving_ == std::ssize(shards_); }
  Version highest_version() const { return highest_version_; }
  // How often a shard's version has risen.
  int64_t progress() const { return progress_; }

  // Adds the shards and their counts to a status.
  void Describe(JobStatus& status) const;

 private:
  bool Has(int32_t shard) const { return shard >= 0 && shard < std::ssize(shards_); }

  bool IsStandby(const event::ShardLaunch& from) const;
  // The standby whose replica the node is in, or null.
  Standby* StandbyAt(launcher::NodeId node);
  // Promotes the shard's standby, if that can take over. `planned`: it is no failure.
  bool TryToPromote(int32_t shard, const std::string& cause, bool planned, Decisions& decisions);
  // Promotes the standby of a shard in `departed_`, or relaunches it, if it can tell which by now.
  void Replace(int32_t id, const JobFacts& job, Decisions& decisions);

  int32_t pair_;
  bool keeps_updates_;  // Through the death of a shard.
  std::string why_roll_back_;
  bool may_idle_;
  absl::Duration stall_timeout_;

  std::vector<SupervisedNode> shards_;  // By id.
  std::vector<Standby> standbys_;       // By id. Empty if the job has none.
  std::vector<checkpoint::ReplicaRecord> first_records_;
  std::set<launcher::NodeId> adopted_;
  std::map<int32_t, Departure> departed_;  // Primaries that have exited, and have no successor yet.
  int64_t promotions_;
  int64_t serving_ = 0;
  bool reconciling_ = false;
  Version highest_version_;
  int64_t progress_ = 0;
  std::map<launcher::Role, RoleCounts> counts_;
};

}  // namespace tensorkeep::master
