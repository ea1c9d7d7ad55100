#include "tests/master/simulation/simulation.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "job/description.h"
#include "tests/support/sanitized.h"

namespace tensorkeep::master {
namespace {

constexpr int32_t kScaleDown = kSanitized ? 10 : 1;

// At this size an async task has two minibatches, once there are enough of them.
constexpr int32_t kBatchSize = 1 << 14;

// A task timeout longer than a checkpoint's cut timeout, as by default, and no limit in reach.
constexpr job::RestartPolicy kLenient = {.task_timeout = absl::Seconds(90), .max_restarts = 1000};

uint64_t SeedCount() {
  const char* text = std::getenv("TENSORKEEP_SIMULATION_SEEDS");
  uint64_t count = 0;
  if (text == nullptr || !absl::SimpleAtoi(text, &count)) count = 0;
  return std::max<uint64_t>(count, 200 / kScaleDown);
}

TaskPlan PlanOf(Mode mode, int64_t minibatches, int32_t per_step, int64_t evaluation_batches) {
  return {mode,
          {.batch_size = kBatchSize, .batches_per_step = per_step, .epochs = 1},
          minibatches * kBatchSize,
          evaluation_batches * kEvaluationBatchSize};
}

Scenario Small(uint64_t seed) {
  std::mt19937_64 random(~seed);
  const auto from = [&](int32_t least, int32_t most) {
    return least + static_cast<int32_t>(random() % (most - least + 1));
  };
  const auto perhaps = [&](int32_t most) { return from(0, 1) == 0 ? 0 : from(1, most); };
  const bool sync = seed % 2 == 0;
  const int32_t minibatches = sync ? from(1, 30) : from(1, 80);
  const int32_t per_step = from(1, 4);
  const int32_t interval = sync ? 4 : 20;
  return {.seed = seed,
          .shape = {.shards = from(1, 4),
                    .plan = PlanOf(sync ? Mode::kSync : Mode::kAsync, minibatches, per_step,
                                   from(1, 4)),
                    .objective = Objective::kRegression,
                    .checkpoints = {.every = perhaps(interval),
                                    .period = absl::Seconds(perhaps(30)),
                                    .at_end = true,
                                    .eval_every = perhaps(interval),
                                    .resumable = true},
                    .restarts = kLenient,
                    .recovery = from(0, 4) == 0 ? ShardRecovery::kRollBack : ShardRecovery::kReplay,
                    .past = {.workers = from(1, 6)}},
          .faults = from(0, 40),
          .ticks_per_fault = from(1, 6)};
}

Scenario Large(Mode mode, uint64_t seed) {
  const int32_t workers = 1000 / kScaleDown;
  const int64_t interval = mode == Mode::kSync ? 6 : 3 * workers;
  return {.seed = seed,
          .shape = {.shards = 100 / kScaleDown,
                    .plan = PlanOf(mode, int64_t{8} * workers, workers / 2, 32 * workers / 10),
                    .objective = Objective::kRegression,
                    .checkpoints = {.every = interval / 2,
                                    .period = absl::Seconds(30),
                                    .at_end = true,
                                    .eval_every = interval,
                                    .resumable = true},
                    .restarts = kLenient,
                    .past = {.workers = workers}},
          .faults = 60,
          .ticks_per_fault = 4};
}

void RunLarge(Mode mode) {
  bool reissued = false;
  for (uint64_t seed = 0; seed < 2 + SeedCount() / 1000 && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Simulation simulation(Large(mode, seed));
    simulation.Run();
    reissued |= simulation.tally().contains("Reissued");
  }
  EXPECT_TRUE(reissued) << "no seed took a task from its worker";
}

TEST(SimulationTest, SyncJobOfAThousandWorkersAndAHundredShardsLosesNothing) {
  RunLarge(Mode::kSync);
}

TEST(SimulationTest, AsyncJobOfAThousandWorkersAndAHundredShardsLosesNothing) {
  RunLarge(Mode::kAsync);
}

TEST(SimulationTest, SmallJobsLoseNothingUnderDenseFaults) {
  std::set<std::string> seen;
  for (uint64_t seed = 0; seed < SeedCount(); ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    Simulation simulation(Small(seed));
    simulation.Run();
    ASSERT_FALSE(HasFailure());
    for (const auto& [what, count] : simulation.tally()) seen.insert(what);
  }
  for (const char* what : {"HeartbeatLost", "TaskTimedOut", "TaskFailed", "Reissued", "Preempted",
                           "ShardRecovered", "Scaled", "RestartRequested", "RolledBack",
                           "MasterLost", "MasterPreempted", "CheckpointCommitted", "Evaluated"}) {
    EXPECT_TRUE(seen.contains(what)) << "no seed led to " << what;
  }
}

TEST(SimulationTest, SameSeedGivesTheSameActions) {
  const auto trace = [](uint64_t seed) {
    Simulation simulation(Small(seed));
    simulation.Run();
    return simulation.trace();
  };
  for (uint64_t seed = 0; seed < 4; ++seed) {
    EXPECT_EQ(trace(seed), trace(seed)) << "seed " << seed;
    EXPECT_NE(trace(seed), trace(seed + 2)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace tensorkeep::master
