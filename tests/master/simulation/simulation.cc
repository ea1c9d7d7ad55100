// The part of Simulation that plays the master's driver, and checks its decisions.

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
constexpr int32_t kCutPatienceTicks = 60;

absl::Time TimeOf(int64_t tick) { return absl::UnixEpoch() + tick * Simulation::kTick; }

}  // namespace

Simulation::Simulation(const Scenario& scenario)
    : scenario_(scenario),
      plan_(scenario.shape.plan.value()),
      random_(scenario.seed),
      faults_left_(scenario.faults),
      shards_(plan_, scenario.shape.shards),
      checkpoint_(shards_),
      past_(scenario.shape.past),
      last_launches_(scenario.shape.shards, -1) {}

void Simulation::Run() {
  do {
    StartMaster();
    while (running()) {
      ASSERT_LT(tick_, kMostTicks) << "the job hangs";
      Tick();
      if (::testing::Test::HasFailure()) return;
    }
  } while (HandOver());
  CheckEnd();
}

void Simulation::StartMaster() {
  JobShape shape = scenario_.shape;
  shape.start.version = checkpoint_.lowest();
  shape.past = past_;
  master_.emplace(shape).serving.resize(shape.shards);
  Post(event::Created{TimeOf(tick_)});
}

void Simulation::Tick() {
  std::vector<Process*> turns = {nullptr};  // The driver's.
  for (auto& [node, process] : master_->processes) turns.push_back(&process);
  for (int64_t left = std::ssize(turns); left > 0 && running(); --left) {
    Process* const process = std::exchange(turns[Below(left)], turns[left - 1]);
    if (process != nullptr) {
      TakeTurn(*process);
      continue;
    }
    Drive();
    if (faults_left_ > 0 && OneIn(scenario_.ticks_per_fault)) InjectFault();
  }
  Post(event::TimePassed{kTick, TimeOf(++tick_)});
  CheckStatus();
}

// Does what lies between two masters. False if the job is over.
bool Simulation::HandOver() {
  const JobOutcome& outcome = master_->state.outcome();
  past_ = master_->state.past();
  const bool rolls_back = outcome.kind == JobOutcome::Kind::kRollBack;
  EXPECT_TRUE(!outcome.settled || outcome.version == checkpoint_.lowest());
  if (past_.status.final()) {
    if (!master_->interrupted || !absl::IsDataLoss(outcome.status)) return false;
    past_.status.conditions.clear();  // It lost a log while it stopped, and is resumed anyway.
  } else if (rolls_back) {
    ++tally_["RolledBack"];
    past_.status.Set(ConditionType::kRestarting, "RolledBack", "", TimeOf(tick_));
    lost_logs_.clear();
  } else {
    ++tally_[master_->dead ? "MasterLost" : "MasterPreempted"];
    past_.status.NoteMasterGone(TimeOf(tick_));
  }
  if (rolls_back || scenario_.shape.recovery == ShardRecovery::kRollBack) shards_ = checkpoint_;
  shards_.SetFence(false);

  if (!master_->worker_ids.empty()) last_worker_ = *master_->worker_ids.rbegin();
  // A status does not list the workers that were scaled away, so their ids are free again.
  if (master_->scaled_down) {
    last_worker_ = -1;
    for (const NodeStatus& listed : past_.status.nodes) {
      if (listed.node.role == launcher::Role::kWorker)
        last_worker_ = std::max(last_worker_, listed.node.id);
    }
  }
  return true;
}

void Simulation::Post(const Event& event) {
  if (master_->dead) return;
  for (Action& action : master_->state.Handle(event)) {
    trace_ = HashCombine(trace_, HashCombine(tick_, action.index()));
    std::visit([this](const auto& decided) { Check(decided); }, action);
    master_->queued.push_back(std::move(action));
  }
}

void Simulation::Check(const action::StartNode& start) {
  ++master_->active[start.node.role];
  if (start.node.role == launcher::Role::kWorker) {
    EXPECT_GT(start.node.id, last_worker_) << "an earlier master's worker id";
    EXPECT_TRUE(master_->worker_ids.insert(start.node.id).second) << "a worker id is used again";
  } else {
    EXPECT_GT(start.launch, std::exchange(last_launches_[start.node.id], start.launch));
  }
}

void Simulation::Check(const action::EndNode& end) {
  const auto found = master_->processes.find(end.node);
  ASSERT_NE(found, master_->processes.end()) << launcher::NodeName(end.node);
  const Process& process = found->second;
  const bool silent =
      (tick_ - process.last_beat) * kTick >= scenario_.shape.restarts.heartbeat_timeout;
  // Its place is needed for an earlier task, whose worker was scaled away.
  const bool in_the_way = master_->scaled_down && plan_.mode() == Mode::kSync &&
                          end.node.role == launcher::Role::kWorker &&
                          master_->state.TaskOf(end.node.id);
  EXPECT_TRUE(silent || process.stuck || process.to_restart || process.terminated || in_the_way)
      << launcher::NodeName(end.node) << " is healthy";
}

void Simulation::Check(const action::AnswerWorker& answer) {
  const auto process = master_->processes.find({launcher::Role::kWorker, answer.worker});
  if (process != master_->processes.end()) process->second.woken = true;
  const std::optional<TaskId> task = master_->state.TaskOf(answer.worker);
  if (!task) return;
  trace_ = HashCombine(trace_, HashCombine(answer.worker, task->index));
  int32_t& holder = master_->holders.try_emplace(*task, answer.worker).first->second;
  if (holder == answer.worker) return;
  ++tally_["Reissued"];
  EXPECT_NE(master_->state.TaskOf(std::exchange(holder, answer.worker)), task) << "two holders";
}

void Simulation::Check(const action::ReportEvaluation& report) {
  const auto& [version, metrics] = report.evaluation;
  metrics::MetricsAccumulator expected(Objective::kRegression);
  for (int64_t task = 0; task < plan_.task_count(TaskKind::kEvaluation); ++task) {
    EXPECT_TRUE(expected.Merge(Score(task, version)).ok());
  }
  EXPECT_EQ(metrics, expected.Result());
  EXPECT_LT(std::exchange(master_->evaluated, version), version);
  ++tally_["Evaluated"];
}

void Simulation::Check(const action::Announce& announce) {
  ++tally_[announce.event.reason];
  trace_ = HashCombine(trace_, std::hash<std::string>()(announce.event.message));
}

void Simulation::CheckStatus() const {
  JobStatus status = master_->state.status();
  std::map<ConditionType, int> listed;
  for (const Condition& condition : status.conditions) ++listed[condition.type];
  EXPECT_EQ(listed.size(), status.conditions.size());
  EXPECT_EQ(status.conditions.at(0).type, ConditionType::kCreated);
  EXPECT_LE(listed[ConditionType::kRunning] + listed[ConditionType::kRestarting], 1);
  EXPECT_EQ(listed[ConditionType::kSucceeded] + listed[ConditionType::kFailed] +
                listed[ConditionType::kSuspended],
            status.final());
  EXPECT_EQ(status.completion_time.has_value(), status.final());
  if (!running()) return;

  for (const launcher::Role role : {launcher::Role::kShard, launcher::Role::kWorker}) {
    EXPECT_EQ(status.counts[role].active, master_->active.at(role));
  }
  const bool a_shard_is_down = std::ranges::any_of(status.nodes, [](const NodeStatus& node) {
    return node.node.role == launcher::Role::kShard && node.state != NodeState::kRunning;
  });
  EXPECT_EQ(status.state() == ConditionType::kRunning,
            !a_shard_is_down && master_->state.phase() != Phase::kStarting);
}

void Simulation::CheckEnd() const {
  const JobOutcome& outcome = master_->state.outcome();
  ASSERT_EQ(outcome.status, absl::OkStatus());
  EXPECT_EQ(past_.status.state(), ConditionType::kSucceeded);
  EXPECT_EQ(outcome.version, plan_.last_version());
  EXPECT_EQ(outcome.records, plan_.record_count(TaskKind::kTraining));
  EXPECT_TRUE(shards_.AppliedEachMinibatchOnce());
  EXPECT_TRUE(checkpoint_.AppliedEachMinibatchOnce());
  EXPECT_EQ(master_->evaluated, plan_.last_version());
  EXPECT_TRUE(master_->held.empty());
}

void Simulation::Drive() {
  Master& master = *master_;
  for (const Action& action : std::exchange(master.queued, {})) Perform(action);
  for (Event& event : std::exchange(master.delayed, {})) {
    if (OneIn(3)) {
      Post(event);
    } else {
      master.delayed.push_back(std::move(event));
    }
  }
  if (master.saving) Save();
  if (!all_serve() || OneIn(2)) return;
  if (std::exchange(master.surveying, false)) Post(shards_.Survey());
  if (std::exchange(master.digesting, false)) Post(event::DigestComputed{"digest"});
}

void Simulation::Perform(const Action& action) {
  Master& master = *master_;
  if (const auto* start = std::get_if<action::StartNode>(&action)) {
    Start(*start);
  } else if (const auto* end = std::get_if<action::EndNode>(&action)) {
    const auto process = master.processes.find(end->node);
    if (process == master.processes.end()) return;
    process->second.terminated = true;
    if (end->by_force) Exit(process->second, SIGKILL);
  } else if (const auto* take = std::get_if<action::TakeCheckpoint>(&action)) {
    EXPECT_FALSE(std::exchange(master.saving, Saving{*take})) << "two rounds at once";
  } else if (const auto* release = std::get_if<action::ReleaseCheckpoint>(&action)) {
    EXPECT_EQ(master.held.erase(release->version), 1);
  } else if (std::holds_alternative<action::ForgetShard>(action)) {
    shards_.SetFence(false);
    if (master.saving) master.saving = Saving{master.saving->take};
  }
  master.surveying |= std::holds_alternative<action::SurveyShards>(action);
  master.digesting |= std::holds_alternative<action::ComputeDigest>(action);
}

void Simulation::Start(const action::StartNode& start) {
  // A shard may take longer to recover than it may stay silent.
  const int64_t most_ticks = start.node.role == launcher::Role::kShard && OneIn(10) ? 25 : 3;
  const Process process = {.node = start.node,
                           .launch = start.launch,
                           .loading = static_cast<int32_t>(Below(most_ticks)),
                           .last_beat = tick_};
  EXPECT_TRUE(master_->processes.emplace(start.node, process).second)
      << "two processes of " << launcher::NodeName(start.node);
  Post(event::NodeStarted{{start.node}, start.launch});
}

void Simulation::Save() {
  Saving& saving = *master_->saving;
  if (!all_serve()) return shards_.SetFence(false);
  if (saving.frozen) return OneIn(3) ? Commit() : void();
  if (shards_.agree()) {
    saving.frozen = shards_.Checkpoint();
    shards_.SetFence(false);
    return Post(event::CheckpointFrozen{shards_.lowest()});
  }
  shards_.SetFence(saving.tried_for / kFenceTicks % 2 == 0);
  if (++saving.tried_for < kCutPatienceTicks) return;
  shards_.SetFence(false);
  EXPECT_TRUE(master_->wedged) << "nothing but the master keeps the shards apart";
  master_->saving.reset();
  Post(event::CheckpointFailed{absl::AbortedError("the shards do not have the same pushes")});
}

void Simulation::Commit() {
  const Saving saving = *std::exchange(master_->saving, std::nullopt);
  const Version version = saving.frozen->lowest();
  if (!saving.take.temporary) checkpoint_ = *saving.frozen;
  if (saving.take.hold && !master_->held.insert(version).second) ADD_FAILURE() << "held twice";
  Post(event::CheckpointCommitted{version});
}

}  // namespace tensorkeep::master
