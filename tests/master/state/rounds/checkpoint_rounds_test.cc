#include "master/state/rounds/checkpoint_rounds.h"

#include <gtest/gtest.h>

#include "tests/master/state/job_state_fixture.h"

namespace tensorkeep::master {
namespace {

TEST(CheckpointRoundsTest, HoldsTrainingFromWhenARoundIsDueUntilItHasFrozen) {
  CheckpointRounds rounds({.checkpoints = {.every = 2}});
  Decisions decisions;
  EXPECT_FALSE(rounds.Holds(1));
  const JobFacts due = {.phase = Phase::kServing, .version = 2};
  EXPECT_EQ(rounds.BeginIfDue(0, due, decisions), Round{.permanent = true});
  EXPECT_FALSE(rounds.BeginIfDue(0, due, decisions));
  EXPECT_TRUE(rounds.Holds(2));
  rounds.Frozen(2);
  EXPECT_FALSE(rounds.Holds(2));
  EXPECT_FALSE(rounds.Commit({2}, due, decisions).value().last);
  EXPECT_FALSE(rounds.Commit({2}, due, decisions));
}

TEST(CheckpointRoundsTest, EvaluationWaitsForRoomInTheBacklog) {
  CheckpointRounds rounds({.checkpoints = {.eval_every = 1}});
  Decisions decisions;
  const JobFacts due = {.phase = Phase::kTraining, .version = 1};
  EXPECT_FALSE(rounds.BeginIfDue(kMaxPendingEvaluations, due, decisions));
  EXPECT_EQ(rounds.BeginIfDue(kMaxPendingEvaluations - 1, due, decisions),
            Round{.evaluated = true});
}

TEST(CheckpointRoundsTest, ShardLostInTheLastRoundKeepsTheLogsOnlyIfThereAreNoTasks) {
  for (const bool has_tasks : {true, false}) {
    CheckpointRounds rounds(Resumable(Serving()));
    Decisions decisions;
    const JobFacts stopping = {
        .phase = Phase::kServing, .stop = Stop::kByOwner, .has_tasks = has_tasks};
    ASSERT_TRUE(rounds.BeginIfDue(0, stopping, decisions));
    rounds.ShardLost();
    EXPECT_EQ(rounds.Commit({1}, stopping, decisions).value().logs_spent, has_tasks);
    EXPECT_FALSE(rounds.BeginIfDue(0, stopping, decisions));
  }
}

TEST(CheckpointRoundsTest, PlanOutlivesAFailedCutButNoOtherFailure) {
  for (const absl::Status& error : {absl::AbortedError("no cut"), absl::InternalError("disk")}) {
    CheckpointRounds rounds(Shape(Mode::kSync, 9, 0));
    Decisions decisions;
    EXPECT_FALSE(rounds.Demand(kWhileTraining));  // Nothing is unsaved.
    ASSERT_TRUE(rounds.Demand({.phase = Phase::kTraining, .highest_version = 1}));
    ASSERT_TRUE(rounds.BeginIfDue(0, kWhileTraining, decisions));
    EXPECT_EQ(rounds.Abandon(error, kWhileTraining, decisions), absl::IsAborted(error));
    EXPECT_EQ(decisions.verdict().has_value(), !absl::IsAborted(error));
  }
}

}  // namespace
}  // namespace tensorkeep::master
