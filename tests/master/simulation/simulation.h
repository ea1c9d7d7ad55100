#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "master/state/job_state.h"
#include "tests/master/simulation/simulated_shards.h"

namespace tensorkeep::master {

struct Scenario {
  uint64_t seed = 0;
  JobShape shape;  // Its plan is for a regression.
  int32_t faults = 0;
  int32_t ticks_per_fault = 1;  // On average.
};

// Plays everything around a JobState on a fake clock: its driver, the launcher, the nodes and the
// faults. In each tick they all take a turn, in random order. A broken rule fails the test.
class Simulation {
 public:
  static constexpr absl::Duration kTick = absl::Seconds(1);

  explicit Simulation(const Scenario& scenario);

  // Through as many masters as it takes.
  void Run();

  // A hash of all that the masters decided.
  uint64_t trace() const { return trace_; }
  // How often each kind of thing has happened.
  const std::map<std::string, int64_t>& tally() const { return tally_; }

 private:
  enum class Stage : uint8_t { kAsking, kWaiting, kOpening, kPulling, kPushing, kReporting };

  struct Process {
    launcher::NodeId node;
    int32_t launch = 0;
    std::optional<launcher::NodeExit> exit;  // That the launcher has yet to notice.
    int32_t loading = 0;                     // Ticks left.
    int32_t frozen = 0;                      // Ticks left.
    int64_t last_beat = 0;
    bool serves = false;
    bool terminated = false;
    bool stuck = false;
    bool to_restart = false;

    // Of a worker.
    Stage stage = Stage::kAsking;
    int64_t asked_at = 0;
    bool woken = false;
    TaskId id;
    Task task;
    int32_t sequence = 0;
    int32_t next_shard = 0;
  };

  struct Saving {
    action::TakeCheckpoint take;
    int32_t tried_for = 0;  // Ticks.
    std::optional<SimulatedShards> frozen;
  };

  // All that ends with a master.
  struct Master {
    explicit Master(const JobShape& shape) : state(shape) {}

    JobState state;
    std::map<launcher::NodeId, Process> processes;
    std::map<launcher::Role, int64_t> active = {{launcher::Role::kShard, 0},
                                                {launcher::Role::kWorker, 0}};
    std::set<int32_t> worker_ids;
    std::deque<Action> queued;
    std::vector<Event> delayed;
    std::map<TaskId, int32_t> holders;
    std::map<TaskId, int32_t> errors;
    std::vector<uint8_t> serving;  // By shard: whether it answers calls.
    int32_t serving_count = 0;
    std::optional<Saving> saving;
    std::set<Version> held;
    std::optional<Version> evaluated;
    bool surveying = false;
    bool digesting = false;
    bool interrupted = false;
    bool scaled_down = false;
    bool wedged = false;  // Whether any worker has been stuck.
    bool dead = false;
  };

  // The master's side and the checks, in simulation.cc.
  void StartMaster();
  void Tick();
  bool HandOver();
  void Post(const Event& event);
  void Check(const action::StartNode& start);
  void Check(const action::EndNode& end);
  void Check(const action::AnswerWorker& answer);
  void Check(const action::ReportEvaluation& report);
  void Check(const action::Announce& announce);
  template <class Other>
  void Check(const Other&) {}
  void CheckStatus() const;
  void CheckEnd() const;
  void Drive();
  void Perform(const Action& action);
  void Start(const action::StartNode& start);
  void Save();
  void Commit();

  // The nodes and the faults, in simulation_nodes.cc.
  void TakeTurn(Process& process);
  void RunShard(Process& shard);
  void RunWorker(Process& worker);
  void AwaitTask(Process& worker);
  void Open(Process& worker);
  void Pull(Process& worker);
  void Push(Process& worker);
  void Report(Process& worker);
  void Exit(Process& process, int signal, int code = 0);
  void Send(const Event& event);
  void SetServing(int32_t shard, bool serves);
  void InjectFault();
  void HarmSome(launcher::Role role);
  void Harm(Process& victim, int64_t how);
  bool MayBlame(const Process& worker);

  static metrics::MetricsAccumulator Score(int64_t task, Version version);
  int64_t Below(int64_t bound) { return static_cast<int64_t>(random_() % bound); }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }
  bool all_serve() const { return master_->serving_count == scenario_.shape.shards; }
  bool running() const { return !master_->dead && master_->state.phase() != Phase::kEnded; }

  const Scenario scenario_;
  const TaskPlan plan_;
  std::mt19937_64 random_;
  int64_t tick_ = 0;
  int32_t faults_left_;

  SimulatedShards shards_;
  SimulatedShards checkpoint_;
  std::set<int32_t> lost_logs_;
  JobPast past_;
  std::optional<Master> master_;

  int32_t last_worker_ = -1;            // The highest id that an earlier master used.
  std::vector<int32_t> last_launches_;  // By shard.
  uint64_t trace_ = 0;
  std::map<std::string, int64_t> tally_;
};

}  // namespace tensorkeep::master
