#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "master/state/job_state.h"
#include "tests/master/simulation/simulated_nodes.h"
#include "tests/master/simulation/world.h"

namespace tensorkeep::master {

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

  World world_;
  SimulatedNodes nodes_;
  JobHistory past_;
  int32_t last_worker_ = -1;            // The highest id that an earlier master used.
  std::vector<int32_t> last_launches_;  // By shard.
  uint64_t trace_ = 0;
  std::map<std::string, int64_t> tally_;
};

}  // namespace tensorkeep::master
