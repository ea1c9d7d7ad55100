#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "master/state/job_state.h"
#include "metrics/accumulator.h"
#include "tests/master/simulation/simulated_shards.h"

namespace tensorkeep::master {

struct Scenario {
  uint64_t seed = 0;
  JobShape shape;  // Its plan is for a regression.
  int32_t faults = 0;
  int32_t ticks_per_fault = 1;  // On average.
};

// All that the driver and the nodes of a simulation share.
struct World {
  enum class Activity : uint8_t { kAsking, kWaiting, kOpening, kPulling, kPushing, kReporting };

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
    Activity activity = Activity::kAsking;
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
    bool reconciling = false;
    bool digesting = false;
    bool interrupted = false;
    bool scaled_down = false;
    bool wedged = false;  // Whether any worker has been stuck.
    bool dead = false;
  };

  World(const Scenario& played, std::function<void(const Event&)> to_master)
      : scenario(played),
        plan(played.shape.plan.value()),
        post(std::move(to_master)),
        random(played.seed),
        shards(plan, played.shape.shards),
        checkpoint(shards) {}

  int64_t Below(int64_t bound) { return static_cast<int64_t>(random() % bound); }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }
  bool all_serve() const { return master->serving_count == scenario.shape.shards; }
  bool running() const { return !master->dead && master->state.phase() != Phase::kEnded; }

  const Scenario scenario;
  const TaskPlan plan;
  const std::function<void(const Event&)> post;
  std::mt19937_64 random;
  int64_t tick = 0;

  SimulatedShards shards;
  SimulatedShards checkpoint;
  std::set<int32_t> lost_logs;
  std::optional<Master> master;
};

}  // namespace tensorkeep::master
