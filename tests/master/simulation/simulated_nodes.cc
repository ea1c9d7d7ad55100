#include "tests/master/simulation/simulated_nodes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <iterator>

namespace tensorkeep::master {
namespace {

constexpr int64_t kLongPollTicks = 10;

enum Injury : uint8_t { kKill, kFreeze, kTerminate, kRestart, kWedge, kOwnFault, kInjuries };

}  // namespace

void SimulatedNodes::TakeTurn(Process& process) {
  if (process.exit) {
    if (world_.OneIn(3)) return;
    const launcher::NodeExit exit = *process.exit;
    world_.master->processes.erase(exit.node);
    --world_.master->active[exit.node.role];
    return world_.post(event::NodeExited{exit});
  }
  if (process.frozen > 0) --process.frozen;
  if (process.frozen > 0) return;
  if (process.node.role == launcher::Role::kShard) return RunShard(process);
  if (world_.tick - process.last_beat >= 2) {
    process.last_beat = world_.tick;
    world_.post(event::WorkerHeard{process.node.id});
  }
  if (process.loading > 0) {
    --process.loading;
  } else if (!process.stuck) {
    RunWorker(process);
  }
}

void SimulatedNodes::RunShard(Process& shard) {
  const event::ShardLaunch from = {shard.node.id, shard.launch};
  const Version version = world_.shards.version(from.shard);
  const bool log_is_long = shard.serves && version > world_.checkpoint.version(from.shard) &&
                           world_.OneIn(int64_t{100} * world_.scenario.shape.shards);
  shard.last_beat = world_.tick;
  Send(event::ShardHeard{from, shard.serves ? version : 0, log_is_long, shard.terminated});
  if (shard.terminated && world_.master->state.IsDismissed(from)) return Exit(shard, SIGTERM);
  if (shard.loading > 0) {
    --shard.loading;
  } else if (world_.lost_logs.contains(from.shard)) {
    world_.post(event::LogLost{from, "its log is missing"});
    Exit(shard, 0, 1);
  } else {
    SetServing(from.shard, true);
    if (!std::exchange(shard.serves, true)) Send(event::ShardRegistered{from, version});
  }
}

void SimulatedNodes::RunWorker(Process& worker) {
  if (worker.activity == Activity::kReporting) Report(worker);
  if (worker.activity == Activity::kAsking) {
    worker.activity = Activity::kWaiting;
    worker.asked_at = world_.tick;
    worker.woken = true;
    Send(event::TaskWanted{worker.node.id});
  }
  if (worker.activity == Activity::kWaiting) AwaitTask(worker);
  if (worker.activity == Activity::kOpening) Open(worker);
  if (worker.activity == Activity::kPulling) Pull(worker);
  if (worker.activity == Activity::kPushing) Push(worker);
}

void SimulatedNodes::AwaitTask(Process& worker) {
  const std::optional<TaskId> task = world_.master->state.TaskOf(worker.node.id);
  const bool woken = std::exchange(worker.woken, false);
  if (task) {
    EXPECT_TRUE(woken) << "nobody told " << launcher::NodeName(worker.node) << " of its task";
    worker.activity = Activity::kOpening;
    worker.id = *task;
    worker.task = world_.plan.TaskAt(*task);
    worker.sequence = 1;
    worker.next_shard = 0;
  } else if (world_.master->state.IsDismissed(worker.node)) {
    Exit(worker, 0);
  } else if (world_.tick - worker.asked_at >= kLongPollTicks) {
    worker.activity = Activity::kAsking;
  }
}

void SimulatedNodes::Open(Process& worker) {
  const bool has_stream = std::holds_alternative<StreamId>(worker.task.work);
  if (has_stream && !world_.all_serve()) return;
  worker.activity = has_stream && !world_.shards.Open(worker.id.index) ? Activity::kReporting
                                                                       : Activity::kPulling;
}

void SimulatedNodes::Pull(Process& worker) {
  const auto* slot = std::get_if<StepSlot>(&worker.task.work);
  for (int32_t& shard = worker.next_shard; shard < world_.scenario.shape.shards; ++shard) {
    if (!world_.master->serving[shard]) return;
    if (slot == nullptr) continue;
    const SimulatedShards::Read read = world_.shards.Pull(shard, slot->step);
    if (read == SimulatedShards::Read::kEarly) return;
    if (read == SimulatedShards::Read::kServed) continue;
    EXPECT_GT(world_.shards.lowest(), slot->step)
        << "a shard lacks a slot that cannot be recomputed";
    worker.activity = Activity::kReporting;
    return;
  }
  worker.next_shard = 0;
  worker.activity =
      worker.id.kind == TaskKind::kTraining ? Activity::kPushing : Activity::kReporting;
  if (worker.id.kind == TaskKind::kTraining) return;
  EXPECT_TRUE(worker.id.version == world_.plan.last_version()
                  ? world_.shards.lowest() == worker.id.version
                  : world_.master->held.contains(worker.id.version))
      << "version " << worker.id.version << " cannot be read";
}

// Each worker goes round the shards in an order of its own, and seldom finishes in one turn.
void SimulatedNodes::Push(Process& worker) {
  const int32_t count = world_.scenario.shape.shards;
  for (int64_t calls = 1 + world_.Below(count); calls > 0; --calls) {
    const int32_t shard = (worker.node.id + worker.next_shard) % count;
    if (!world_.master->serving[shard]) return;
    if (!world_.shards.Push(shard, worker.id.index, worker.task, worker.sequence)) return;
    if (++worker.next_shard < count) continue;
    worker.next_shard = 0;
    if (++worker.sequence > worker.task.batch_count) worker.activity = Activity::kReporting;
    return;
  }
}

void SimulatedNodes::Report(Process& worker) {
  if (std::holds_alternative<StreamId>(worker.task.work)) {
    if (!world_.all_serve()) return;
    world_.shards.Close(worker.id.index);
  }
  if (world_.OneIn(8)) return;  // It is lost, and sent again unless the worker dies first.
  event::TaskFinished finished = {worker.node.id, worker.id, worker.task.records, 1.0};
  if (worker.id.kind == TaskKind::kEvaluation) {
    finished.metrics = Score(worker.id.index, worker.id.version);
  }
  Send(finished);
  worker.activity = Activity::kAsking;
}

metrics::MetricsAccumulator SimulatedNodes::Score(int64_t task, Version version) {
  metrics::MetricsAccumulator metrics(Objective::kRegression);
  metrics.Add(static_cast<double>(task + 1), -static_cast<double>(version));
  return metrics;
}

// Now, and perhaps again when its sender has long gone.
void SimulatedNodes::Send(const Event& event) {
  world_.post(event);
  if (world_.OneIn(10)) world_.master->delayed.push_back(event);
}

void SimulatedNodes::Exit(Process& process, int signal, int code) {
  if (process.exit) return;
  process.exit = {process.node, code, signal};
  if (process.node.role == launcher::Role::kShard) SetServing(process.node.id, false);
}

void SimulatedNodes::SetServing(int32_t shard, bool serves) {
  world_.master->serving_count += (serves ? 1 : 0) - (world_.master->serving[shard] ? 1 : 0);
  world_.master->serving[shard] = serves;
}

void SimulatedNodes::MaybeInjectFault() {
  if (faults_left_ == 0 || !world_.OneIn(world_.scenario.ticks_per_fault)) return;
  World::Master& master = *world_.master;
  --faults_left_;
  const int64_t fault = world_.Below(20);
  if (fault == 0) {
    master.dead = world_.running();
  } else if (fault == 1) {
    master.interrupted = true;
    world_.post(event::Interrupted{.preempted = true});
  } else if (fault <= 4) {
    const int32_t usual = world_.scenario.shape.past.workers;
    const auto workers =
        static_cast<int32_t>(world_.OneIn(2) ? usual : 1 + usual / 10 + world_.Below(usual));
    master.scaled_down |= workers < master.state.past().workers;
    world_.post(event::ScaleRequested{workers});
  } else {
    HarmSome(fault <= 10 ? launcher::Role::kShard : launcher::Role::kWorker);
  }
}

void SimulatedNodes::HarmSome(launcher::Role role) {
  std::vector<Process*> living;
  for (auto& [node, process] : world_.master->processes) {
    if (node.role == role && !process.exit) living.push_back(&process);
  }
  if (living.empty()) return;
  const int64_t how = world_.Below(kInjuries);
  for (int64_t victims = 1 + world_.Below(1 + std::ssize(living) / 10); victims > 0; --victims) {
    Harm(*living[world_.Below(std::ssize(living))], how);
  }
}

void SimulatedNodes::Harm(Process& victim, int64_t how) {
  const bool shard = victim.node.role == launcher::Role::kShard;
  if (victim.exit) return;
  if (how == kFreeze) {
    victim.frozen =
        static_cast<int32_t>(1 + world_.Below(20));  // It may thaw in time, or just too late.
    if (shard) SetServing(victim.node.id, false);
  } else if (how == kRestart) {
    victim.to_restart = true;
    world_.post(event::RestartRequested{victim.node});
  } else if (how == kTerminate && shard) {
    victim.terminated = true;
  } else if (how == kWedge && !shard) {
    if (MayBlame(victim)) world_.master->wedged = victim.stuck = true;
  } else if (how == kOwnFault && !shard) {
    if (victim.stuck || !MayBlame(victim)) return;
    victim.activity = Activity::kAsking;
    world_.post(
        event::TaskFailed{victim.node.id, victim.id, absl::InternalError("a passing fault")});
  } else {
    if (how == kOwnFault) world_.lost_logs.insert(victim.node.id);
    Exit(victim, how == kTerminate ? SIGTERM : SIGKILL);
  }
}

// Whether the worker is in the middle of a task that can take another error.
bool SimulatedNodes::MayBlame(const Process& worker) {
  if (worker.activity != Activity::kPulling && worker.activity != Activity::kPushing) return false;
  return ++world_.master->errors[worker.id] < kMaxTaskErrors;
}

}  // namespace tensorkeep::master
