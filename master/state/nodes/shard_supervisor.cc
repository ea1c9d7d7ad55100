#include "master/state/nodes/shard_supervisor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <string>
#include <utility>

namespace tensorkeep::master {
namespace {

// An adopted shard keeps its launch number. Any other gets one that no earlier process has had.
int32_t FirstLaunchOf(launcher::NodeId shard, launcher::Role role, const JobShape& shape) {
  int32_t launch = 0;
  for (const NodeStatus& earlier : shape.past.status.nodes) {
    if (earlier.node == launcher::NodeId{role, shard.id}) launch = earlier.restarts + 1;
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
    : pair_(shape.pair),
      keeps_updates_(shape.recovery != ShardRecovery::kRollBack),
      why_roll_back_(shape.why_roll_back),
      may_idle_(!shape.plan || shape.follows),
      stall_timeout_(shape.restarts.stall_timeout),
      first_records_(shape.replicas),
      promotions_(shape.past.status.promotions),
      highest_version_(shape.start.version) {
  first_records_.resize(shape.shards, {.primary = FirstOfPair(pair_)});
  const auto node_of = [&](int32_t id, int32_t replica, launcher::Role role) {
    const launcher::NodeId node = {launcher::Role::kShard, id, replica};
    counts_[role] = shape.past.status.CountsOf(role);
    return SupervisedNode(shape.restarts, node, FirstLaunchOf(node, role, shape));
  };
  for (int32_t id = 0; id < shape.shards; ++id) {
    const checkpoint::ReplicaRecord& record = first_records_[id];
    shards_.push_back(node_of(id, record.primary, launcher::Role::kShard));
    if (!shape.has_standbys) continue;
    standbys_.emplace_back(node_of(id, PartnerOf(record.primary), launcher::Role::kStandby),
                           record);
  }
  for (const launcher::EarlierNode& found : shape.survivors) {
    if (found.adoptable) adopted_.insert(found.node);
  }
}

void ShardSupervisor::LaunchAll(const JobFacts& job, Decisions& decisions) {
  for (int32_t id = 0; id < size(); ++id) {
    const checkpoint::ReplicaRecord& record = first_records_[id];
    if (!standbys_.empty()) {
      standbys_[id].Start(adopted_.contains(standbys_[id].node().id()), decisions);
    } else if (record.standby_in_step) {  // As the job last ran.
      decisions.Do(action::AssignRoles{id, {{record.epoch + 1, record.primary}}});
    }
    if (adopted_.contains(shards_[id].id())) continue;
    TryToPromote(id, shards_[id].name() + " has gone with the last master", /*planned=*/false,
                 decisions);
  }
  for (SupervisedNode& shard : shards_) shard.LaunchIfDue(job.ranks, decisions);
  for (Standby& standby : standbys_) standby.LaunchIfDue(job, decisions);
}

void ShardSupervisor::Started(const event::NodeStarted& started, Decisions& decisions) {
  const launcher::NodeId node = started.info.node;
  if (Standby* standby = StandbyAt(node)) return standby->Started(started, decisions);
  if (Has(node.id)) shards_[node.id].Started(started, decisions);
}

void ShardSupervisor::Registered(const event::ShardRegistered& registered, const JobFacts& job,
                                 Decisions& decisions) {
  if (!IsCurrent(registered.from) || Serves(registered.from)) return;
  SupervisedNode& shard = shards_[registered.from.shard];
  const std::string name = shard.name();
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

bool ShardSupervisor::Heard(const event::ShardHeard& heard, Decisions& decisions) {
  if (IsStandby(heard.from)) standbys_[heard.from.shard].Heard(heard, decisions);
  if (!IsCurrent(heard.from)) return false;
  if (heard.standby && !standbys_.empty()) {
    standbys_[heard.from.shard].Reported(*heard.standby, decisions);
  }
  if (!shards_.at(heard.from.shard).HeardShard(heard.version, heard.size)) return false;
  ++progress_;
  highest_version_ = std::max(highest_version_, heard.version);
  return true;
}

void ShardSupervisor::HungUp(const event::ShardLaunch& from, Decisions& decisions) {
  if (IsStandby(from)) standbys_[from.shard].Drop("has hung up", decisions);
  if (!IsCurrent(from)) return;
  TryToPromote(from.shard, shards_[from.shard].name() + " has hung up", /*planned=*/false,
               decisions);
}

bool ShardSupervisor::TryToPromote(int32_t shard, const std::string& cause, bool planned,
                                   Decisions& decisions) {
  if (standbys_.empty() || !standbys_[shard].can_take_over()) return false;
  SupervisedNode& primary = shards_[shard];
  if (primary.serves()) --serving_;
  if (planned) primary.GiveNotice(SupervisedNode::Notice::kReplaced);
  standbys_[shard].Promote(primary, cause, decisions);
  departed_.erase(shard);
  ++promotions_;
  return true;
}

void ShardSupervisor::LogLost(const event::LogLost& lost, Decisions& decisions) const {
  if (!lost.from) return decisions.End(verdict::RollBack{lost.cause});
  if (!IsCurrent(*lost.from)) return;
  decisions.End(verdict::RollBack{absl::StrCat(launcher::NodeName(shards_[lost.from->shard].id()),
                                               " cannot recover: ", lost.cause)});
}

void ShardSupervisor::Exited(const launcher::NodeExit& exit, const JobFacts& job,
                             Decisions& decisions) {
  if (Standby* standby = StandbyAt(exit.node))
    return standby->Exited(exit, job, counts_, decisions);
  const int32_t id = exit.node.id;
  if (!Has(id) || !shards_[id].running()) return;
  SupervisedNode& shard = shards_[id];
  if (shard.serves()) --serving_;
  const Departure departure = shard.Exited(exit, job, counts_[launcher::Role::kShard], decisions);
  if (departure.failure) return decisions.End(*departure.failure);
  decisions.Do(action::ForgetShard{id});
  departed_[id] = departure;
  Replace(id, job, decisions);
}

void ShardSupervisor::Replace(int32_t id, const JobFacts& job, Decisions& decisions) {
  const Departure departure = departed_.at(id);
  if (TryToPromote(id, departure.cause, /*planned=*/false, decisions)) return;
  // A silent standby may have the only copy, so it is waited for until it is given up.
  if (!standbys_.empty() && standbys_[id].in_step()) return;

  departed_.erase(id);
  SupervisedNode& shard = shards_[id];
  if (!standbys_.empty()) {
    decisions.Warn("NoStandby", shard.name() +
                                    " has no standby in step, so it has to recover from "
                                    "its log, or else the job has to roll back");
    standbys_[id].Drop("", decisions);
  }
  shard = shard.Successor(id, departure);
  if (job.phase != Phase::kStarting) {
    if (!keeps_updates_) {
      return decisions.End(
          verdict::RollBack{departure.cause + ", and " + why_roll_back_, departure.excused});
    }
    decisions.Enter(ConditionType::kRestarting, "ShardLost", departure.cause);
  }
  shard.LaunchIfDue(job.ranks, decisions);
}

bool ShardSupervisor::Preempted(int32_t shard, const JobFacts& job, Decisions& decisions) {
  SupervisedNode& node = shards_.at(shard);
  const std::string cause = node.name() + " has had SIGTERM";
  // Each heartbeat says so again, by when a standby may have caught up.
  if (!job.stopping() && TryToPromote(shard, cause, /*planned=*/true, decisions)) return false;
  if (node.notice() != SupervisedNode::Notice::kNone) return false;
  decisions.Warn("Preempted", cause);
  node.GiveNotice(SupervisedNode::Notice::kCheckpointWanted);
  return true;
}

void ShardSupervisor::RestartStandby(int32_t shard, Decisions& decisions) {
  standbys_.at(shard).Drop("", decisions);
}

bool ShardSupervisor::Restart(int32_t shard, Decisions& decisions) {
  const std::string cause = shards_.at(shard).name() + " is to be replaced";
  if (TryToPromote(shard, cause, /*planned=*/true, decisions)) return false;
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

std::optional<verdict::RollBack> ShardSupervisor::PlannedRollBack() const {
  const auto leaving = std::ranges::find(shards_, SupervisedNode::Notice::kCheckpointWanted,
                                         &SupervisedNode::notice);
  if (keeps_updates_ || leaving == shards_.end()) return std::nullopt;
  return verdict::RollBack{leaving->name() + " has to leave, and " + why_roll_back_,
                           /*excused=*/true};
}

void ShardSupervisor::Pass(absl::Duration elapsed, absl::Duration load_time, const JobFacts& job,
                           Decisions& decisions) {
  for (SupervisedNode& shard : shards_) {
    shard.Pass(elapsed, may_idle_, decisions);
    shard.LaunchIfDue(job.ranks, decisions);
    if (shard.IsStranded(/*needed=*/true, job)) decisions.End(shard.StrandedVerdict(job));
  }
  const absl::Duration limit = stall_timeout_ + load_time;
  for (int32_t id = 0; id < std::ssize(standbys_); ++id) {
    standbys_[id].Pass(elapsed, limit, shards_[id], job, decisions);
    if (departed_.contains(id)) Replace(id, job, decisions);
    if (shards_[id].silent_for() < Standby::kSilence) continue;
    TryToPromote(id, shards_[id].name() + " is frozen or cut off", /*planned=*/false, decisions);
  }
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
         shards_[from.shard].launch() == from.launch &&
         shards_[from.shard].id().replica == from.replica;
}

bool ShardSupervisor::IsStandby(const event::ShardLaunch& from) const {
  return Has(from.shard) && !standbys_.empty() && standbys_[from.shard].IsCurrent(from);
}

bool ShardSupervisor::IsWanted(const event::ShardLaunch& from) const {
  return IsStandby(from) || (IsCurrent(from) && IsWanted(from.shard));
}

bool ShardSupervisor::HasStandby(int32_t shard) const {
  return Has(shard) && !standbys_.empty() && standbys_[shard].node().running();
}

Standby* ShardSupervisor::StandbyAt(launcher::NodeId node) {
  if (!Has(node.id) || standbys_.empty()) return nullptr;
  return standbys_[node.id].node().id() == node ? &standbys_[node.id] : nullptr;
}

void ShardSupervisor::Succeed(const ShardSupervisor& old) {
  counts_ = old.counts_;
  counts_[launcher::Role::kShard].succeeded += old.size();
  promotions_ = old.promotions_;
  progress_ += old.progress_;
  highest_version_ = std::max(highest_version_, old.highest_version_);
}

std::vector<launcher::NodeId> ShardSupervisor::RunningNodes() const {
  std::vector<launcher::NodeId> nodes;
  for (const SupervisedNode& shard : shards_) {
    if (shard.running()) nodes.push_back(shard.id());
  }
  for (const Standby& standby : standbys_) {
    if (standby.node().running()) nodes.push_back(standby.node().id());
  }
  return nodes;
}

bool ShardSupervisor::Serves(const event::ShardLaunch& from) const {
  return IsCurrent(from) && shards_[from.shard].serves();
}

void ShardSupervisor::Describe(JobStatus& status) const {
  for (const SupervisedNode& shard : shards_) status.nodes.push_back(shard.Describe());
  for (const Standby& standby : standbys_) status.nodes.push_back(standby.Describe());
  status.promotions = promotions_;
  for (const auto& [role, counts] : counts_) status.counts[role] = counts;
  status.counts[launcher::Role::kShard].active =
      std::ranges::count_if(shards_, &SupervisedNode::running);
  if (standbys_.empty()) {
    status.counts.erase(launcher::Role::kStandby);
    return;
  }
  status.counts[launcher::Role::kStandby].active =
      std::ranges::count_if(standbys_, [](const Standby& each) { return each.node().running(); });
}

}  // namespace tensorkeep::master
