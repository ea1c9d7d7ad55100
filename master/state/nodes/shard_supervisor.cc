#include "master/state/nodes/shard_supervisor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <string>
#include <utility>

namespace tensorkeep::master {
namespace {

// An adopted shard keeps its launch number. Any other gets one that no earlier process has had.
int32_t FirstLaunchOf(launcher::NodeId shard, const JobShape& shape) {
  int32_t launch = 0;
  for (const NodeStatus& earlier : shape.past.status.nodes) {
    if (earlier.node == shard) launch = earlier.restarts + 1;
  }
  // The status may lag behind what was launched.
  std::optional<int32_t> adopted;
  for (const auto& found : shape.survivors) {
    if (found.node != shard) continue;
    launch = std::max(launch, found.launch.number + 1);
    if (found.adoptable) adopted = found.launch.number;
  }
  return adopted.value_or(launch);
}

}  // namespace

ShardSupervisor::ShardSupervisor(const JobShape& shape)
    : keeps_updates_(shape.recovery != ShardRecovery::kRollBack),
      may_idle_(!shape.plan),
      stall_timeout_(shape.restarts.stall_timeout),
      highest_version_(shape.start.version),
      counts_(shape.past.status.CountsOf(launcher::Role::kShard)) {
  for (int32_t id = 0; id < shape.shards; ++id) {
    const launcher::NodeId shard = {launcher::Role::kShard, id};
    shards_.emplace_back(shape.restarts, shard, FirstLaunchOf(shard, shape));
  }
}

void ShardSupervisor::LaunchAll(const JobFacts& job, Decisions& decisions) {
  for (SupervisedNode& shard : shards_) shard.LaunchIfDue(job.ranks, decisions);
}

void ShardSupervisor::Started(const event::NodeStarted& started, Decisions& decisions) {
  if (Has(started.info.node.id)) shards_[started.info.node.id].Started(started, decisions);
}

void ShardSupervisor::Registered(const event::ShardRegistered& registered, const JobFacts& job,
                                 Decisions& decisions) {
  if (!IsCurrent(registered.from) || Serves(registered.from)) return;
  SupervisedNode& shard = shards_[registered.from.shard];
  const std::string name = launcher::NodeName(shard.id());
  if (registered.version < shard.version()) {
    return decisions.End(
        verdict::RollBack{absl::StrCat(name, " had version ", shard.version(),
                                       ", but its log ends at version ", registered.version)});
  }
  shard.BeginServing();
  ++serving_;
  // Its predecessor may have taken updates and died between two heartbeats.
  if (shard.HeardShard(registered.version)) ++progress_;
  if (job.phase == Phase::kStarting) {
    if (all_serve() && !std::exchange(reconciling_, true)) decisions.Do(action::Reconcile{});
    return;
  }
  const std::string message = absl::StrCat(name, " is back at version ", registered.version);
  decisions.Note("ShardRecovered", message);
  if (all_serve()) decisions.Enter(ConditionType::kRunning, "JobRunning", message);
}

void ShardSupervisor::Reconciled(Version version) {
  highest_version_ = std::max(highest_version_, version);
}

bool ShardSupervisor::Heard(const event::ShardHeard& heard) {
  if (!shards_.at(heard.from.shard).HeardShard(heard.version, heard.size)) return false;
  ++progress_;
  highest_version_ = std::max(highest_version_, heard.version);
  return true;
}

void ShardSupervisor::LogLost(const event::LogLost& lost, Decisions& decisions) const {
  if (!lost.from) return decisions.End(verdict::RollBack{lost.cause});
  if (!IsCurrent(*lost.from)) return;
  decisions.End(verdict::RollBack{absl::StrCat(launcher::NodeName(shards_[lost.from->shard].id()),
                                               " cannot recover: ", lost.cause)});
}

bool ShardSupervisor::Exited(const launcher::NodeExit& exit, const JobFacts& job,
                             Decisions& decisions) {
  const int32_t id = exit.node.id;
  if (!Has(id) || !shards_[id].running()) return false;
  SupervisedNode& shard = shards_[id];
  if (shard.serves()) --serving_;
  const Departure departure = shard.Exited(exit, job, counts_, decisions);
  if (departure.failure) {
    decisions.End(*departure.failure);
    return true;
  }
  shard = shard.Successor(id, departure);
  decisions.Do(action::ForgetShard{id});
  if (job.phase != Phase::kStarting) {
    if (!keeps_updates_) {
      decisions.End(verdict::RollBack{departure.cause + ", and --durability none keeps no log",
                                      departure.excused});
      return true;
    }
    decisions.Enter(ConditionType::kRestarting, "ShardLost", departure.cause);
  }
  shard.LaunchIfDue(job.ranks, decisions);
  return true;
}

bool ShardSupervisor::Preempted(int32_t shard, Decisions& decisions) {
  SupervisedNode& node = shards_.at(shard);
  if (node.notice() != SupervisedNode::Notice::kNone) return false;
  decisions.Warn("Preempted", launcher::NodeName(node.id()) + " has had SIGTERM");
  node.GiveNotice(SupervisedNode::Notice::kCheckpointWanted);
  return true;
}

bool ShardSupervisor::Restart(int32_t shard, Decisions& decisions) {
  if (keeps_updates_) {
    shards_.at(shard).End(SupervisedNode::Notice::kReplaced, /*by_force=*/true, decisions);
    return false;
  }
  shards_.at(shard).GiveNotice(SupervisedNode::Notice::kCheckpointWanted);
  return true;
}

void ShardSupervisor::CheckpointBegan() {
  for (SupervisedNode& shard : shards_) {
    if (shard.notice() != SupervisedNode::Notice::kCheckpointWanted) continue;
    shard.GiveNotice(SupervisedNode::Notice::kCheckpointBegun);
  }
}

void ShardSupervisor::CheckpointEnded(Decisions& decisions) {
  for (SupervisedNode& shard : shards_) {
    if (shard.notice() != SupervisedNode::Notice::kCheckpointBegun) continue;
    shard.End(SupervisedNode::Notice::kReplaced, /*by_force=*/false, decisions);
  }
}

void ShardSupervisor::Pass(absl::Duration elapsed, absl::Duration load_time, const JobFacts& job,
                           Decisions& decisions) {
  for (SupervisedNode& shard : shards_) {
    shard.Pass(elapsed, may_idle_, decisions);
    shard.LaunchIfDue(job.ranks, decisions);
    if (shard.IsStranded(/*needed=*/true, job)) decisions.End(shard.StrandedVerdict(job));
  }
  const absl::Duration limit = stall_timeout_ + load_time;
  for (const SupervisedNode& shard : shards_) {
    if (!shard.HasStalled(limit)) continue;
    const std::string message =
        absl::StrFormat("no progress for %s: %s has not come up", absl::FormatDuration(limit),
                        launcher::NodeName(shard.id()));
    decisions.End(verdict::Fail{"Stalled", absl::DeadlineExceededError(message), shard.id()});
  }
}

bool ShardSupervisor::IsCurrent(const event::ShardLaunch& from) const {
  return Has(from.shard) && shards_[from.shard].running() &&
         shards_[from.shard].launch() == from.launch;
}

bool ShardSupervisor::Serves(const event::ShardLaunch& from) const {
  return IsCurrent(from) && shards_[from.shard].serves();
}

void ShardSupervisor::Describe(JobStatus& status) const {
  for (const SupervisedNode& shard : shards_) status.nodes.push_back(shard.Describe());
  status.counts[launcher::Role::kShard] = {std::ranges::count_if(shards_, &SupervisedNode::running),
                                           counts_.succeeded, counts_.failed};
}

}  // namespace tensorkeep::master
