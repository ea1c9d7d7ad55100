#include "master/state/supervisor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kFirstBackOff = absl::Milliseconds(50);
constexpr absl::Duration kLongestBackOff = absl::Seconds(5);
constexpr absl::Duration kLeastTimeToLoad = absl::Seconds(3);
constexpr absl::Duration kHealthyUptime = absl::Minutes(1);
// After this long, running out of memory is a leak, which a relaunch does mend.
constexpr absl::Duration kUptimeThatFits = absl::Hours(1);

// The first relaunch is immediate: most deaths are preemptions, and clients are waiting.
absl::Duration BackOffAfter(int32_t failures) {
  if (failures <= 1) return absl::ZeroDuration();
  return std::min(kFirstBackOff * (1 << std::min(failures - 2, 20)), kLongestBackOff);
}

}  // namespace

Supervisor::Supervisor(const RestartPolicy& policy, int32_t shards, bool worker_commands,
                       const JobStatus& past, std::span<const launcher::Survivor> survivors)
    : policy_(policy), worker_commands_(worker_commands) {
  for (int32_t id = 0; id < shards; ++id) shards_.push_back({.node = {launcher::Role::kShard, id}});
  for (const NodeStatus& earlier : past.nodes) {
    if (earlier.node.role == launcher::Role::kWorker) {
      next_worker_ = std::max(next_worker_, earlier.node.id + 1);
      past_workers_.push_back({.node = earlier.node, .restarts = earlier.restarts});
    } else if (Place* shard = Find(earlier.node)) {
      shard->launch = earlier.restarts + 1;
    }
  }
  // The status may lag behind what was launched.
  std::map<int32_t, int32_t> adopted_shards;
  for (const launcher::Survivor& survivor : survivors) {
    if (survivor.node.role == launcher::Role::kWorker) {
      next_worker_ = std::max(next_worker_, survivor.node.id + 1);
      if (survivor.adoptable) surviving_workers_.push_back(survivor);
    } else if (Place* shard = Find(survivor.node)) {
      shard->launch = std::max(shard->launch, survivor.launch.number + 1);
      if (survivor.adoptable) adopted_shards[survivor.node.id] = survivor.launch.number;
    }
  }
  for (const auto& [id, launch] : adopted_shards) shards_[id].launch = launch;
  // A rank goes to the latest worker that had it.
  std::ranges::sort(surviving_workers_, std::greater(), &launcher::Survivor::node);
}

void Supervisor::StartShards(Ledger& ledger) {
  for (Place& shard : shards_) Launch(shard, ledger);
}

std::vector<int32_t> Supervisor::ScaleWorkers(int32_t count, Ledger& ledger) {
  std::vector<int32_t> unwanted;
  while (worker_count() > count) {
    const int32_t id = ranks_.extract(std::prev(ranks_.end())).mapped();
    unwanted.push_back(id);
    Place& worker = workers_.at(id);
    if (!worker.running()) {
      if (worker.stage != Stage::kWaiting) --ended_ranks_;
      workers_.erase(id);
    } else if (worker_commands_ || worker.pending()) {
      End(worker, Notice::kUnwanted, /*by_force=*/false, ledger);
    } else {
      worker.notice = Notice::kUnwanted;  // It is told to stop when it next asks for a task.
    }
  }
  const auto first_new = static_cast<int32_t>(worker_count());
  for (int32_t rank = first_new; rank < count; ++rank) AddWorker(rank);
  for (int32_t rank = first_new; rank < count; ++rank) Launch(workers_.at(ranks_[rank]), ledger);
  past_workers_.clear();
  for (const launcher::Survivor& spare : std::exchange(surviving_workers_, {})) {
    ledger.Do(action::EndNode{spare.node, /*by_force=*/true});
  }
  return unwanted;
}

void Supervisor::AddWorker(int32_t rank) {
  const auto survivor = std::ranges::find_if(
      surviving_workers_,
      [rank](const launcher::Survivor& worker) { return worker.launch.rank == rank; });
  if (survivor != surviving_workers_.end()) {
    ranks_[rank] = survivor->node.id;
    workers_[survivor->node.id] = {
        .node = survivor->node, .rank = rank, .launch = survivor->launch.number};
    surviving_workers_.erase(survivor);
    return;
  }
  const int32_t id = ranks_[rank] = next_worker_++;
  workers_[id] = {
      .node = {launcher::Role::kWorker, id},
      .rank = rank,
      .launch = rank < std::ssize(past_workers_) ? past_workers_[rank].restarts + 1 : 0};
}

void Supervisor::ReleaseWorkers() {
  for (auto& [id, worker] : workers_) worker.notice = Notice::kUnwanted;
}

void Supervisor::Launch(Place& place, Ledger& ledger) {
  place.stage = Stage::kStarting;
  ledger.Do(action::StartNode{place.node, place.launch, place.rank,
                              static_cast<int32_t>(worker_count())});
}

void Supervisor::Started(const event::NodeStarted& started, Ledger& ledger) {
  const launcher::NodeInfo& info = started.info;
  Place* const place = Find(info.node);
  if (place == nullptr || !place->running() || place->launch != started.launch) return;
  // A heartbeat may come before the news that its sender has started.
  if (info.pending && place->silent) return;
  const launcher::NodeInfo before = std::exchange(place->info, info);
  if (info.pending) {
    if (info.obstacle.empty() || info.obstacle == before.obstacle) return;
    return ledger.Warn("NodePending",
                       absl::StrCat(launcher::NodeName(info.node), " waits: ", info.obstacle));
  }
  const bool worker = info.node.role == launcher::Role::kWorker;
  if (worker) place->stage = Stage::kServing;
  // The first heartbeat gets at least twice as long, as the program has to load.
  if (!place->silent && !(worker && worker_commands_)) {
    place->silent = -std::max(policy_.heartbeat_timeout, kLeastTimeToLoad);
  }
  ledger.Note("NodeStarted",
              absl::StrCat(launcher::NodeName(info.node),
                           info.pod.empty() ? " has started" : " runs in pod ", info.pod,
                           info.pid ? absl::StrCat(" as pid ", *info.pid) : ""));
}

void Supervisor::Registered(int32_t shard) {
  Place& place = shards_.at(shard);
  place.stage = Stage::kServing;
  place.in_stage = absl::ZeroDuration();
  ++serving_shards_;
}

bool Supervisor::HeardShard(int32_t shard, Version version) {
  Place& place = shards_.at(shard);
  place.silent = absl::ZeroDuration();
  if (place.stage != Stage::kServing) {
    if (std::exchange(place.replayed, version) != version) place.in_stage = absl::ZeroDuration();
    return false;
  }
  if (version <= place.version) return false;
  place.version = version;
  return true;
}

void Supervisor::HeardWorker(int32_t worker, bool leaving) {
  Place* const place = Find({launcher::Role::kWorker, worker});
  if (place == nullptr) return;
  place->silent = absl::ZeroDuration();
  if (leaving && worker_commands_) place->silent.reset();
}

void Supervisor::Answered(int32_t worker) {
  if (Place* const place = Find({launcher::Role::kWorker, worker})) {
    place->busy = absl::ZeroDuration();
    place->has_asked = true;
  }
}

void Supervisor::Replace(launcher::NodeId node, Ledger& ledger) {
  End(*Find(node), Notice::kReplaced, /*by_force=*/true, ledger);
}

void Supervisor::ReplaceAfterCheckpoint(int32_t shard) {
  Notice& notice = shards_.at(shard).notice;
  notice = std::max(notice, Notice::kCheckpointWanted);
}

void Supervisor::CheckpointBegan() {
  for (Place& shard : shards_) {
    if (shard.notice == Notice::kCheckpointWanted) shard.notice = Notice::kCheckpointBegun;
  }
}

void Supervisor::CheckpointEnded(Ledger& ledger) {
  for (Place& shard : shards_) {
    if (shard.notice != Notice::kCheckpointBegun) continue;
    End(shard, Notice::kReplaced, /*by_force=*/false, ledger);
  }
}

void Supervisor::End(Place& place, Notice notice, bool by_force, Ledger& ledger) {
  place.notice = std::max(place.notice, notice);
  place.grace = by_force ? std::nullopt : std::optional(policy_.heartbeat_timeout);
  place.silent.reset();
  ledger.Do(action::EndNode{place.node, by_force});
}

Departure Supervisor::Exited(const launcher::NodeExit& exit, Ledger& ledger) {
  Place* const place = Find(exit.node);
  if (place == nullptr || !place->running()) return {};
  Departure departure = Judge(*place, exit);
  RoleCounts& counts = ledger.status.counts[exit.node.role];
  if (departure.kind == Departure::Kind::kSucceeded ||
      (departure.kind == Departure::Kind::kUnneeded && exit.clean())) {
    ++counts.succeeded;
    ledger.Note("NodeExited", departure.cause);
  } else if (place->notice >= Notice::kReplaced) {
    ledger.Note("NodeExited", departure.cause);
  } else {
    ++counts.failed;
    ledger.Warn("NodeExited", departure.cause);
  }
  if (exit.node.role == launcher::Role::kShard && departure.was_serving) --serving_shards_;
  place->info.pid.reset();
  if (departure.kind == Departure::Kind::kReplaced) {
    departure.successor = Vacate(*place, departure.excused ? 0 : place->failures);
    return departure;
  }
  const bool succeeded = departure.kind == Departure::Kind::kSucceeded || exit.clean();
  place->stage =
      succeeded && exit.node.role == launcher::Role::kWorker ? Stage::kSucceeded : Stage::kFailed;
  if (exit.node.role == launcher::Role::kShard) return departure;
  if (HoldsItsRank(*place)) {
    ++ended_ranks_;
  } else {
    workers_.erase(exit.node.id);
  }
  return departure;
}

Departure Supervisor::Judge(Place& place, const launcher::NodeExit& exit) const {
  using Kind = Departure::Kind;
  const bool worker = exit.node.role == launcher::Role::kWorker;
  Departure departure = {.kind = Kind::kReplaced,
                         .rank = place.rank,
                         .stuck = place.notice == Notice::kStuck,
                         .was_serving = place.stage == Stage::kServing,
                         .cause = launcher::ToString(exit)};
  if (place.notice == Notice::kSilent || departure.stuck) {
    departure.cause = absl::StrCat(
        launcher::NodeName(exit.node),
        departure.stuck ? " made no progress for " : " sent no heartbeat for ",
        absl::FormatDuration(departure.stuck ? policy_.task_timeout : policy_.heartbeat_timeout),
        ", and was killed");
  }
  // A node that is told to go may do so before the kill arrives, and its exit code means nothing.
  const bool dismissed = place.notice >= Notice::kSilent;
  if (place.notice == Notice::kUnwanted) {
    departure.kind = Kind::kUnneeded;
  } else if (worker && exit.clean() && (worker_commands_ || !dismissed)) {
    departure.kind = Kind::kSucceeded;
  } else if (place.notice == Notice::kReplaced) {
    departure.excused = true;
  } else if (!exit.retryable() && !dismissed) {
    departure.kind = Kind::kFailed;
  } else if (exit.out_of_memory && ++place.out_of_memory_kills >= kMaxOutOfMemoryKills) {
    departure.kind = Kind::kOutOfMemory;
  } else {
    if (std::exchange(place.progress_at_failure, progress_) != progress_) place.failures = 0;
    departure.excused =
        worker && exit.code == launcher::kTemporaryFailureCode && !all_shards_serve();
    if (!departure.excused && ++place.failures > policy_.max_restarts) {
      departure.kind = Kind::kCrashLoop;
    }
  }
  return departure;
}

launcher::NodeId Supervisor::Vacate(Place& place, int32_t failures) {
  Place next = {.node = place.node,
                .rank = place.rank,
                .launch = place.launch + 1,
                .failures = place.failures,
                .progress_at_failure = place.progress_at_failure,
                .out_of_memory_kills = place.out_of_memory_kills,
                .version = place.version,
                .back_off = BackOffAfter(failures)};
  if (next.node.role == launcher::Role::kShard) {
    place = next;
  } else {
    workers_.erase(next.node.id);
    next.node.id = ranks_[next.rank] = next_worker_++;
    workers_[next.node.id] = next;
  }
  return next.node;
}

void Supervisor::LaunchIfDue(launcher::NodeId successor, Ledger& ledger) {
  Pass(*Find(successor), absl::ZeroDuration(), /*may_idle=*/false, ledger);
}

void Supervisor::Pass(absl::Duration elapsed, bool may_idle, Ledger& ledger) {
  for (Place& shard : shards_) Pass(shard, elapsed, may_idle, ledger);
  for (auto& [id, worker] : workers_) Pass(worker, elapsed, may_idle, ledger);
}

void Supervisor::Pass(Place& place, absl::Duration elapsed, bool may_idle, Ledger& ledger) {
  if (place.stage == Stage::kWaiting && place.notice != Notice::kUnwanted) {
    place.back_off -= elapsed;
    if (place.back_off <= absl::ZeroDuration()) Launch(place, ledger);
    return;
  }
  if (!place.running()) return;
  (place.pending() ? place.pending_for : place.in_stage) += elapsed;
  if (place.in_stage >= kUptimeThatFits) place.out_of_memory_kills = 0;
  if (may_idle && place.stage == Stage::kServing && place.in_stage >= kHealthyUptime) {
    place.failures = 0;
  }
  if (place.grace) *place.grace -= elapsed;
  if (place.silent) *place.silent += elapsed;
  if (place.grace && *place.grace <= absl::ZeroDuration()) {
    End(place, place.notice, /*by_force=*/true, ledger);
  } else if (place.silent && *place.silent >= policy_.heartbeat_timeout) {
    ledger.Warn("HeartbeatLost",
                absl::StrCat(launcher::NodeName(place.node), " is frozen or cut off"));
    End(place, Notice::kSilent, /*by_force=*/true, ledger);
  }
}

void Supervisor::PassBusy(absl::Duration elapsed, absl::FunctionRef<bool(int32_t)> is_busy,
                          Ledger& ledger) {
  for (auto& [id, worker] : workers_) {
    const bool busy = worker.stage == Stage::kServing && is_busy(id);
    worker.busy = busy ? worker.busy + elapsed : absl::ZeroDuration();
    const absl::Duration extra = worker.has_asked ? absl::ZeroDuration() : policy_.preparation_time;
    if (busy && worker.busy >= policy_.task_timeout + extra) {
      worker.busy = absl::ZeroDuration();
      ledger.Warn("TaskTimedOut", absl::StrCat(launcher::NodeName(worker.node), " is stuck"));
      End(worker, Notice::kStuck, /*by_force=*/true, ledger);
    }
  }
}

bool Supervisor::IsCurrent(const event::ShardLaunch& from) const {
  const Place* const place = Find({launcher::Role::kShard, from.shard});
  return place != nullptr && place->running() && place->launch == from.launch;
}

std::optional<int32_t> Supervisor::StalledShard(absl::Duration limit) const {
  for (const Place& shard : shards_) {
    if (shard.stage == Stage::kStarting && shard.in_stage >= limit) return shard.node.id;
  }
  return std::nullopt;
}

std::optional<launcher::NodeInfo> Supervisor::StrandedNode(absl::Duration limit) const {
  const auto is_stranded = [limit](const Place& place, bool needed) {
    if (!place.pending() || place.notice != Notice::kNone) return false;
    return place.info.hopeless || (needed && place.pending_for >= limit);
  };
  for (const Place& shard : shards_) {
    if (is_stranded(shard, /*needed=*/true)) return shard.info;
  }
  // Any worker can do another's tasks, so the job needs no more than one.
  const bool all_wait_long = std::ranges::all_of(workers_, [&](const auto& entry) {
    return entry.second.stage > Stage::kServing || is_stranded(entry.second, /*needed=*/true);
  });
  for (const auto& [id, worker] : workers_) {
    if (is_stranded(worker, all_wait_long)) return worker.info;
  }
  return std::nullopt;
}

std::optional<absl::Duration> Supervisor::PendingFor(int32_t worker) const {
  const Place& place = workers_.at(worker);
  return place.pending() ? std::optional(place.pending_for) : std::nullopt;
}

bool Supervisor::IsRunning(launcher::NodeId node) const {
  const Place* const place = Find(node);
  return place != nullptr && place->running();
}

bool Supervisor::IsWanted(launcher::NodeId node) const {
  return IsRunning(node) && Find(node)->notice < Notice::kSilent;
}

bool Supervisor::AwaitsCheckpoint(int32_t shard) const {
  return shards_.at(shard).notice != Notice::kNone;
}

std::vector<int32_t> Supervisor::Workers() const {
  std::vector<int32_t> ids;
  for (const auto& [rank, id] : ranks_) {
    if (workers_.at(id).stage <= Stage::kServing) ids.push_back(id);
  }
  return ids;
}

std::vector<int32_t> Supervisor::FinishedRanks() const {
  std::vector<int32_t> finished;
  for (const auto& [rank, id] : ranks_) {
    if (workers_.at(id).stage == Stage::kSucceeded) finished.push_back(rank);
  }
  return finished;
}

void Supervisor::Describe(JobStatus& status) const {
  const auto add = [&](const Place& place) {
    static constexpr NodeState kStates[] = {NodeState::kStarting, NodeState::kStarting,
                                            NodeState::kRunning, NodeState::kSucceeded,
                                            NodeState::kFailed};
    // A shard that waits has not been restarted yet, and a rollback may mean that it never is.
    const bool early = place.node.role == launcher::Role::kShard && place.stage == Stage::kWaiting;
    status.nodes.push_back({place.node, kStates[static_cast<size_t>(place.stage)], place.info.pid,
                            std::max(place.launch - (early ? 1 : 0), 0), place.info.pod,
                            place.info.obstacle,
                            place.stage == Stage::kServing ? place.size : std::nullopt});
    status.counts[place.node.role].active += place.running() ? 1 : 0;
  };
  status.counts[launcher::Role::kShard].active = status.counts[launcher::Role::kWorker].active = 0;
  for (const Place& shard : shards_) add(shard);
  status.nodes.insert(status.nodes.end(), past_workers_.begin(), past_workers_.end());
  for (const auto& [rank, id] : ranks_) add(workers_.at(id));
  for (const auto& [id, worker] : workers_) {
    if (!HoldsItsRank(worker)) add(worker);  // Finishing its last task.
  }
}

bool Supervisor::HoldsItsRank(const Place& worker) const {
  const auto holder = ranks_.find(worker.rank);
  return holder != ranks_.end() && holder->second == worker.node.id;
}

Supervisor::Place* Supervisor::Find(launcher::NodeId node) {
  return const_cast<Place*>(std::as_const(*this).Find(node));
}

const Supervisor::Place* Supervisor::Find(launcher::NodeId node) const {
  if (node.role == launcher::Role::kShard) {
    return node.id >= 0 && node.id < std::ssize(shards_) ? &shards_[node.id] : nullptr;
  }
  const auto found = workers_.find(node.id);
  return node.role == launcher::Role::kWorker && found != workers_.end() ? &found->second : nullptr;
}

}  // namespace tensorkeep::master
