#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <vector>

#include "master/state/decisions.h"
#include "master/state/job_events.h"
#include "master/state/job_facts.h"
#include "master/state/job_shape.h"
#include "master/state/nodes/supervised_node.h"

namespace tensorkeep::master {

// Keeps a process running for each shard, under the shard's id, and finds out when one has lost
// updates. What an earlier process of a shard says changes nothing.
class ShardSupervisor {
 public:
  explicit ShardSupervisor(const JobShape& shape);

  void LaunchAll(const JobFacts& job, Decisions& decisions);
  void Started(const event::NodeStarted& started, Decisions& decisions);
  // Asks for the reconciliation once all shards of a starting job have registered.
  void Registered(const event::ShardRegistered& registered, const JobFacts& job,
                  Decisions& decisions);
  void Reconciled(Version version);
  // True if the shard serves, and its version has risen. Needs IsCurrent(heard.from).
  bool Heard(const event::ShardHeard& heard);
  void LogLost(const event::LogLost& lost, Decisions& decisions) const;
  // True if it was the exit of a running shard.
  bool Exited(const launcher::NodeExit& exit, const JobFacts& job, Decisions& decisions);

  // A running shard has had SIGTERM. True if that is news: the shard now waits for a checkpoint.
  bool Preempted(int32_t shard, Decisions& decisions);
  // Replaces a running shard, as no failure. True if it has no log, and so waits for a checkpoint.
  bool Restart(int32_t shard, Decisions& decisions);
  // Only a checkpoint that began after a shard asked for one lets that shard go.
  void CheckpointBegan();
  void CheckpointEnded(Decisions& decisions);

  // Relaunches and kills shards, and gives up on one that does not come up. `load_time` is what
  // loading the newest checkpoint may take.
  void Pass(absl::Duration elapsed, absl::Duration load_time, const JobFacts& job,
            Decisions& decisions);

  bool IsCurrent(const event::ShardLaunch& from) const;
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

  bool keeps_updates_;  // Through the death of a shard.
  bool may_idle_;
  absl::Duration stall_timeout_;

  std::vector<SupervisedNode> shards_;  // By id.
  int64_t serving_ = 0;
  bool reconciling_ = false;
  Version highest_version_;
  int64_t progress_ = 0;
  RoleCounts counts_;
};

}  // namespace tensorkeep::master
