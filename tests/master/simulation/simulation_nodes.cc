// The part of Simulation that plays the nodes, and harms them.

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <iterator>

#include "tests/master/simulation/simulation.h"

namespace tensorkeep::master {
namespace {

constexpr int64_t kLongPollTicks = 10;

enum Injury : uint8_t { kKill, kFreeze, kTerminate, kRestart, kWedge, kOwnFault, kInjuries };

}  // namespace

void Simulation::TakeTurn(Process& process) {
  if (process.exit) {
    if (OneIn(3)) return;
    const launcher::NodeExit exit = *process.exit;
    master_->processes.erase(exit.node);
    --master_->active[exit.node.role];
    return Post(event::NodeExited{exit});
  }
  if (process.frozen > 0) --process.frozen;
  if (process.frozen > 0) return;
  if (process.node.role == launcher::Role::kShard) return RunShard(process);
  if (tick_ - process.last_beat >= 2) {
    process.last_beat = tick_;
    Post(event::WorkerHeard{process.node.id});
  }
  if (process.loading > 0) {
    --process.loading;
  } else if (!process.stuck) {
    RunWorker(process);
  }
}

void Simulation::RunShard(Process& shard) {
  const event::ShardLaunch from = {shard.node.id, shard.launch};
  const Version version = shards_.version(from.shard);
  const bool log_is_long = shard.serves && version > checkpoint_.version(from.shard) &&
                           OneIn(int64_t{100} * scenario_.shape.shards);
  shard.last_beat = tick_;
  Send(event::ShardHeard{from, shard.serves ? version : 0, log_is_long, shard.terminated});
  if (shard.terminated && master_->state.IsDismissed(from)) return Exit(shard, SIGTERM);
  if (shard.loading > 0) {
    --shard.loading;
  } else if (lost_logs_.contains(from.shard)) {
    Post(event::LogLost{from, "its log is missing"});
    Exit(shard, 0, 1);
  } else {
    SetServing(from.shard, true);
    if (!std::exchange(shard.serves, true)) Send(event::ShardRegistered{from, version});
  }
}

void Simulation::RunWorker(Process& worker) {
  if (worker.stage == Stage::kReporting) Report(worker);
  if (worker.stage == Stage::kAsking) {
    worker.stage = Stage::kWaiting;
    worker.asked_at = tick_;
    worker.woken = true;
    Send(event::TaskWanted{worker.node.id});
  }
  if (worker.stage == Stage::kWaiting) AwaitTask(worker);
  if (worker.stage == Stage::kOpening) Open(worker);
  if (worker.stage == Stage::kPulling) Pull(worker);
  if (worker.stage == Stage::kPushing) Push(worker);
}

void Simulation::AwaitTask(Process& worker) {
  const std::optional<TaskId> task = master_->state.TaskOf(worker.node.id);
  const bool woken = std::exchange(worker.woken, false);
  if (task) {
    EXPECT_TRUE(woken) << "nobody told " << launcher::NodeName(worker.node) << " of its task";
    worker.stage = Stage::kOpening;
    worker.id = *task;
    worker.task = plan_.TaskAt(*task);
    worker.sequence = 1;
    worker.next_shard = 0;
  } else if (master_->state.IsDismissed(worker.node)) {
    Exit(worker, 0);
  } else if (tick_ - worker.asked_at >= kLongPollTicks) {
    worker.stage = Stage::kAsking;
  }
}

void Simulation::Open(Process& worker) {
  const bool has_stream = std::holds_alternative<StreamId>(worker.task.work);
  if (has_stream && !all_serve()) return;
  worker.stage = has_stream && !shards_.Open(worker.id.index) ? Stage::kReporting : Stage::kPulling;
}

void Simulation::Pull(Process& worker) {
  const auto* slot = std::get_if<StepSlot>(&worker.task.work);
  for (int32_t& shard = worker.next_shard; shard < scenario_.shape.shards; ++shard) {
    if (!master_->serving[shard]) return;
    if (slot == nullptr) continue;
    const SimulatedShards::Read read = shards_.Pull(shard, slot->step);
    if (read == SimulatedShards::Read::kEarly) return;
    if (read == SimulatedShards::Read::kServed) continue;
    EXPECT_GT(shards_.lowest(), slot->step) << "a shard lacks a slot that cannot be recomputed";
    worker.stage = Stage::kReporting;
    return;
  }
  worker.next_shard = 0;
  worker.stage = worker.id.kind == TaskKind::kTraining ? Stage::kPushing : Stage::kReporting;
  if (worker.id.kind == TaskKind::kTraining) return;
  EXPECT_TRUE(worker.id.version == plan_.last_version() ? shards_.lowest() == worker.id.version
                                                        : master_->held.contains(worker.id.version))
      << "version " << worker.id.version << " cannot be read";
}

// Each worker goes round the shards in an order of its own, and seldom finishes in one turn.
void Simulation::Push(Process& worker) {
  const int32_t count = scenario_.shape.shards;
  for (int64_t calls = 1 + Below(count); calls > 0; --calls) {
    const int32_t shard = (worker.node.id + worker.next_shard) % count;
    if (!master_->serving[shard]) return;
    if (!shards_.Push(shard, worker.id.index, worker.task, worker.sequence)) return;
    if (++worker.next_shard < count) continue;
    worker.next_shard = 0;
    if (++worker.sequence > worker.task.batch_count) worker.stage = Stage::kReporting;
    return;
  }
}

void Simulation::Report(Process& worker) {
  if (std::holds_alternative<StreamId>(worker.task.work)) {
    if (!all_serve()) return;
    shards_.Close(worker.id.index);
  }
  if (OneIn(8)) return;  // It is lost, and sent again unless the worker dies first.
  event::TaskFinished finished = {worker.node.id, worker.id, worker.task.records, 1.0};
  if (worker.id.kind == TaskKind::kEvaluation) {
    finished.metrics = Score(worker.id.index, worker.id.version);
  }
  Send(finished);
  worker.stage = Stage::kAsking;
}

// Differs for each task and version, so that one counted in another's place shows.
metrics::MetricsAccumulator Simulation::Score(int64_t task, Version version) {
  metrics::MetricsAccumulator metrics(Objective::kRegression);
  metrics.Add(static_cast<double>(task + 1), -static_cast<double>(version));
  return metrics;
}

// Now, and perhaps again when its sender has long gone.
void Simulation::Send(const Event& event) {
  Post(event);
  if (OneIn(10)) master_->delayed.push_back(event);
}

void Simulation::Exit(Process& process, int signal, int code) {
  if (process.exit) return;
  process.exit = {process.node, code, signal};
  if (process.node.role == launcher::Role::kShard) SetServing(process.node.id, false);
}

void Simulation::SetServing(int32_t shard, bool serves) {
  master_->serving_count += (serves ? 1 : 0) - (master_->serving[shard] ? 1 : 0);
  master_->serving[shard] = serves;
}

void Simulation::InjectFault() {
  Master& master = *master_;
  --faults_left_;
  const int64_t fault = Below(20);
  if (fault == 0) {
    master.dead = running();
  } else if (fault == 1) {
    master.interrupted = true;
    Post(event::Interrupted{.preempted = true});
  } else if (fault <= 4) {
    const int32_t usual = scenario_.shape.past.workers;
    const auto workers = static_cast<int32_t>(OneIn(2) ? usual : 1 + usual / 10 + Below(usual));
    master.scaled_down |= workers < master.state.past().workers;
    Post(event::ScaleRequested{workers});
  } else {
    HarmSome(fault <= 10 ? launcher::Role::kShard : launcher::Role::kWorker);
  }
}

void Simulation::HarmSome(launcher::Role role) {
  std::vector<Process*> living;
  for (auto& [node, process] : master_->processes) {
    if (node.role == role && !process.exit) living.push_back(&process);
  }
  if (living.empty()) return;
  const int64_t how = Below(kInjuries);
  for (int64_t victims = 1 + Below(1 + std::ssize(living) / 10); victims > 0; --victims) {
    Harm(*living[Below(std::ssize(living))], how);
  }
}

void Simulation::Harm(Process& victim, int64_t how) {
  const bool shard = victim.node.role == launcher::Role::kShard;
  if (victim.exit) return;
  if (how == kFreeze) {
    victim.frozen = static_cast<int32_t>(1 + Below(20));  // It may thaw in time, or just too late.
    if (shard) SetServing(victim.node.id, false);
  } else if (how == kRestart) {
    victim.to_restart = true;
    Post(event::RestartRequested{victim.node});
  } else if (how == kTerminate && shard) {
    victim.terminated = true;
  } else if (how == kWedge && !shard) {
    if (MayBlame(victim)) master_->wedged = victim.stuck = true;
  } else if (how == kOwnFault && !shard) {
    if (victim.stuck || !MayBlame(victim)) return;
    victim.stage = Stage::kAsking;
    Post(event::TaskFailed{victim.node.id, victim.id, absl::InternalError("a passing fault")});
  } else {
    if (how == kOwnFault) lost_logs_.insert(victim.node.id);
    Exit(victim, how == kTerminate ? SIGTERM : SIGKILL);
  }
}

// Whether the worker is in the middle of a task that can take another error.
bool Simulation::MayBlame(const Process& worker) {
  if (worker.stage != Stage::kPulling && worker.stage != Stage::kPushing) return false;
  return ++master_->errors[worker.id] < kMaxTaskErrors;
}

}  // namespace tensorkeep::master
