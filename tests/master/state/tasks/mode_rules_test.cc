#include "master/state/tasks/mode_rules.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/push_id.h"
#include "master/state/job_facts.h"

namespace tensorkeep::master {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::Pair;

constexpr Schedule kStepsOfFour = {
    .batch_size = 1, .batches_per_step = 4, .epochs = 1, .first_version = 10};

TEST(ModeRulesTest, SyncTasksWaitForTheirStepAndStopExactlyAtABarrier) {
  const TaskPlan plan(Mode::kSync, kStepsOfFour, 20, 0);
  EXPECT_EQ(plan.rules().FirstToWaitFor(plan, 5), 8);
  EXPECT_EQ(plan.rules().LeaseLimit(plan, 5, kNever), 12);
  EXPECT_EQ(plan.rules().LeaseLimit(plan, 5, 12), 8);
  EXPECT_EQ(plan.rules().ShareOfWorker(plan, 3), 2);
  EXPECT_EQ(plan.rules().PromisedVersion(plan, TaskQueue(20, {.started = 5})), 12);
}

TEST(ModeRulesTest, AsyncTasksWaitForNothing) {
  const TaskPlan plan(Mode::kAsync, kStepsOfFour, 20, 0);
  EXPECT_FALSE(plan.WaitsFor(19, 0));
  EXPECT_EQ(plan.rules().LeaseLimit(plan, 5, 12), 20);
  EXPECT_EQ(plan.rules().PromisedVersion(plan, TaskQueue(20, {.started = 5})), std::nullopt);
}

TEST(ModeRulesTest, SyncPositionComesFromVersionsAndAsyncFromStreams) {
  const ShardPositions shards = {
      11, 12, {TaskStream(1, 6)}, {{TaskStream(1, 0), TaskStream(1, 2)}}};
  EXPECT_THAT(TaskPlan(Mode::kSync, kStepsOfFour, 20, 0).PositionAt(shards),
              FieldsAre(ElementsAre(Pair(0, 4)), 8));
  EXPECT_THAT(TaskPlan(Mode::kAsync, kStepsOfFour, 20, 0).PositionAt(shards),
              FieldsAre(ElementsAre(Pair(0, 3)), 7));
}

}  // namespace
}  // namespace tensorkeep::master
