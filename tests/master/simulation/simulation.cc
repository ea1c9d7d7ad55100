#include "tests/master/simulation/simulation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <utility>

#include "core/hash.h"

namespace tensorkeep::master {
namespace {

constexpr int64_t kMostTicks = 20'000;
// As the checkpointer does: it fences for a while, then lets training go on for as long.
constexpr int32_t kFenceTicks = 3;
constexpr int32_t kCutTimeoutTicks = 60;

absl::Time TimeOf(int64_t tick) { return absl::UnixEpoch() + tick * Simulation::kTick; }

}  // namespace

Simulation::Simulation(const Scenario& scenario)
    : world_(scenario, [this](const Event& event) { Post(event); }),
      nodes_(world_),
      past_(scenario.shape.past),
      last_launches_(scenario.shape.shards, -1) {}

void Simulation::Run() {
  do {
    StartMaster();
    while (world_.running()) {
      ASSERT_LT(world_.tick, kMostTicks) << "the job hangs";
      Tick();
      if (::testing::Test::HasFailure()) return;
    }
  } while (HandOver());
  CheckEnd();
}

void Simulation::StartMaster() {
  JobShape shape = world_.scenario.shape;
  shape.start.version = world_.checkpoint.lowest();
  shape.past = past_;
  world_.master.emplace(shape).serving.resize(shape.shards);
  Post(event::Created{TimeOf(world_.tick)});
}

void Simulation::Tick() {
  std::vector<World::Process*> turns = {nullptr};  // The driver's.
  for (auto& [node, process] : world_.master->processes) turns.push_back(&process);
  for (int64_t left = std::ssize(turns); left > 0 && world_.running(); --left) {
    World::Process* const process = std::exchange(turns[world_.Below(left)], turns[left - 1]);
    if (process != nullptr) {
      nodes_.TakeTurn(*process);
      continue;
    }
    Drive();
    nodes_.MaybeInjectFault();
  }
  Post(event::TimePassed{kTick, TimeOf(++world_.tick)});
  CheckStatus();
}

// Does what lies between two masters. False if the job is over.
bool Simulation::HandOver() {
  const JobOutcome& outcome = world_.master->state.outcome();
  past_ = world_.master->state.past();
  const bool rolls_back = outcome.kind == JobOutcome::Kind::kRollBack;
  EXPECT_TRUE(!outcome.all_saved || outcome.version == world_.checkpoint.lowest());
  if (past_.status.final()) {
    if (!world_.master->interrupted || !absl::IsDataLoss(outcome.status)) return false;
    past_.status.conditions.clear();  // It lost a log while it stopped, and is resumed anyway.
  } else if (rolls_back) {
    ++tally_["RolledBack"];
    past_.status.Set(ConditionType::kRestarting, "RolledBack", "", TimeOf(world_.tick));
    world_.lost_logs.clear();
  } else {
    ++tally_[world_.master->dead ? "MasterLost" : "MasterPreempted"];
    past_.status.NoteMasterGone(TimeOf(world_.tick));
  }
  if (rolls_back || world_.scenario.shape.recovery == ShardRecovery::kRollBack)
    world_.shards = world_.checkpoint;
  world_.shards.SetFence(false);

  if (!world_.master->worker_ids.empty()) last_worker_ = *world_.master->worker_ids.rbegin();
  // A status does not list the workers that were scaled away, so their ids are free again.
  if (world_.master->scaled_down) {
    last_worker_ = -1;
    for (const NodeStatus& listed : past_.status.nodes) {
      if (listed.node.role == launcher::Role::kWorker)
        last_worker_ = std::max(last_worker_, listed.node.id);
    }
  }
  return true;
}

void Simulation::Post(const Event& event) {
  if (world_.master->dead) return;
  for (Action& action : world_.master->state.Handle(event)) {
    trace_ = HashCombine(trace_, HashCombine(world_.tick, action.index()));
    std::visit([this](const auto& decided) { Check(decided); }, action);
    world_.master->queued.push_back(std::move(action));
  }
}

void Simulation::Check(const action::StartNode& start) {
  ++world_.master->active[start.node.role];
  if (start.node.role == launcher::Role::kWorker) {
    EXPECT_GT(start.node.id, last_worker_) << "an earlier master's worker id";
    EXPECT_TRUE(world_.master->worker_ids.insert(start.node.id).second)
        << "a worker id is used again";
  } else {
    EXPECT_GT(start.launch, std::exchange(last_launches_[start.node.id], start.launch));
  }
}

void Simulation::Check(const action::EndNode& end) {
  const auto found = world_.master->processes.find(end.node);
  ASSERT_NE(found, world_.master->processes.end()) << launcher::NodeName(end.node);
  const World::Process& process = found->second;
  const bool silent =
      (world_.tick - process.last_beat) * kTick >= world_.scenario.shape.restarts.heartbeat_timeout;
  // Its place is needed for an earlier task, whose worker was scaled away.
  const bool in_the_way = world_.master->scaled_down && world_.plan.mode() == Mode::kSync &&
                          end.node.role == launcher::Role::kWorker &&
                          world_.master->state.TaskOf(end.node.id);
  EXPECT_TRUE(silent || process.stuck || process.to_restart || process.terminated || in_the_way)
      << launcher::NodeName(end.node) << " is healthy";
}

void Simulation::Check(const action::AnswerWorker& answer) {
  const auto process = world_.master->processes.find({launcher::Role::kWorker, answer.worker});
  if (process != world_.master->processes.end()) process->second.woken = true;
  const std::optional<TaskId> task = world_.master->state.TaskOf(answer.worker);
  if (!task) return;
  trace_ = HashCombine(trace_, HashCombine(answer.worker, task->index));
  int32_t& holder = world_.master->holders.try_emplace(*task, answer.worker).first->second;
  if (holder == answer.worker) return;
  ++tally_["Reissued"];
  EXPECT_NE(world_.master->state.TaskOf(std::exchange(holder, answer.worker)), task)
      << "two holders";
}

void Simulation::Check(const action::ReportEvaluation& report) {
  const auto& [version, metrics] = report.evaluation;
  metrics::MetricsAccumulator expected(Objective::kRegression);
  for (int64_t task = 0; task < world_.plan.task_count(TaskKind::kEvaluation); ++task) {
    EXPECT_TRUE(expected.Merge(SimulatedNodes::Score(task, version)).ok());
  }
  EXPECT_EQ(metrics, expected.Result());
  EXPECT_LT(std::exchange(world_.master->evaluated, version), version);
  ++tally_["Evaluated"];
}

void Simulation::Check(const action::Announce& announce) {
  ++tally_[announce.event.reason];
  trace_ = HashCombine(trace_, std::hash<std::string>()(announce.event.message));
}

void Simulation::CheckStatus() const {
  JobStatus status = world_.master->state.status();
  std::map<ConditionType, int> listed;
  for (const Condition& condition : status.conditions) ++listed[condition.type];
  EXPECT_EQ(listed.size(), status.conditions.size());
  EXPECT_EQ(status.conditions.at(0).type, ConditionType::kCreated);
  EXPECT_LE(listed[ConditionType::kRunning] + listed[ConditionType::kRestarting], 1);
  EXPECT_EQ(listed[ConditionType::kSucceeded] + listed[ConditionType::kFailed] +
                listed[ConditionType::kSuspended],
            status.final());
  EXPECT_EQ(status.completion_time.has_value(), status.final());
  if (!world_.running()) return;

  for (const launcher::Role role : {launcher::Role::kShard, launcher::Role::kWorker}) {
    EXPECT_EQ(status.counts[role].active, world_.master->active.at(role));
  }
  const bool a_shard_is_down = std::ranges::any_of(status.nodes, [](const NodeStatus& node) {
    return node.node.role == launcher::Role::kShard && node.state != NodeState::kRunning;
  });
  EXPECT_EQ(status.state() == ConditionType::kRunning,
            !a_shard_is_down && world_.master->state.phase() != Phase::kStarting);
}

void Simulation::CheckEnd() const {
  const JobOutcome& outcome = world_.master->state.outcome();
  ASSERT_EQ(outcome.status, absl::OkStatus());
  EXPECT_EQ(past_.status.state(), ConditionType::kSucceeded);
  EXPECT_EQ(outcome.version, world_.plan.last_version());
  EXPECT_EQ(outcome.records, world_.plan.record_count(TaskKind::kTraining));
  EXPECT_TRUE(world_.shards.AppliedEachMinibatchOnce());
  EXPECT_TRUE(world_.checkpoint.AppliedEachMinibatchOnce());
  EXPECT_EQ(world_.master->evaluated, world_.plan.last_version());
  EXPECT_TRUE(world_.master->held.empty());
}

void Simulation::Drive() {
  World::Master& master = *world_.master;
  for (const Action& action : std::exchange(master.queued, {})) Perform(action);
  for (Event& event : std::exchange(master.delayed, {})) {
    if (world_.OneIn(3)) {
      Post(event);
    } else {
      master.delayed.push_back(std::move(event));
    }
  }
  if (master.saving) Save();
  if (!world_.all_serve() || world_.OneIn(2)) return;
  if (std::exchange(master.reconciling, false)) Post(world_.shards.Reconcile());
  if (std::exchange(master.digesting, false)) Post(event::DigestComputed{"digest"});
}

void Simulation::Perform(const Action& action) {
  World::Master& master = *world_.master;
  if (const auto* start = std::get_if<action::StartNode>(&action)) {
    Start(*start);
  } else if (const auto* end = std::get_if<action::EndNode>(&action)) {
    const auto process = master.processes.find(end->node);
    if (process == master.processes.end()) return;
    process->second.terminated = true;
    if (end->by_force) nodes_.Exit(process->second, SIGKILL);
  } else if (const auto* take = std::get_if<action::TakeCheckpoint>(&action)) {
    EXPECT_FALSE(std::exchange(master.saving, World::Saving{*take})) << "two rounds at once";
  } else if (const auto* release = std::get_if<action::ReleaseCheckpoint>(&action)) {
    EXPECT_EQ(master.held.erase(release->version), 1);
  } else if (std::holds_alternative<action::ForgetShard>(action)) {
    world_.shards.SetFence(false);
    if (master.saving) master.saving = World::Saving{master.saving->take};
  }
  master.reconciling |= std::holds_alternative<action::Reconcile>(action);
  master.digesting |= std::holds_alternative<action::ComputeDigest>(action);
}

void Simulation::Start(const action::StartNode& start) {
  // A shard may take longer to recover than it may stay silent.
  const int64_t most_ticks = start.node.role == launcher::Role::kShard && world_.OneIn(10) ? 25 : 3;
  const World::Process process = {.node = start.node,
                                  .launch = start.launch,
                                  .loading = static_cast<int32_t>(world_.Below(most_ticks)),
                                  .last_beat = world_.tick};
  EXPECT_TRUE(world_.master->processes.emplace(start.node, process).second)
      << "two processes of " << launcher::NodeName(start.node);
  Post(event::NodeStarted{{start.node}, start.launch});
}

void Simulation::Save() {
  World::Saving& saving = *world_.master->saving;
  if (!world_.all_serve()) return world_.shards.SetFence(false);
  if (saving.frozen) return world_.OneIn(3) ? Commit() : void();
  if (world_.shards.agree()) {
    saving.frozen = world_.shards.Checkpoint();
    world_.shards.SetFence(false);
    return Post(event::CheckpointFrozen{world_.shards.lowest()});
  }
  world_.shards.SetFence(saving.tried_for / kFenceTicks % 2 == 0);
  if (++saving.tried_for < kCutTimeoutTicks) return;
  world_.shards.SetFence(false);
  EXPECT_TRUE(world_.master->wedged) << "nothing but the master keeps the shards apart";
  world_.master->saving.reset();
  Post(event::CheckpointFailed{absl::AbortedError("the shards do not have the same pushes")});
}

void Simulation::Commit() {
  const World::Saving saving = *std::exchange(world_.master->saving, std::nullopt);
  const Version version = saving.frozen->lowest();
  if (!saving.take.temporary) world_.checkpoint = *saving.frozen;
  if (saving.take.hold && !world_.master->held.insert(version).second)
    ADD_FAILURE() << "held twice";
  Post(event::CheckpointCommitted{version});
}

}  // namespace tensorkeep::master
