#include "master/state/stages/stage_runner.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::SizeIs;

TEST(StageRunnerTest, StageBecomesTasksAndEndsWithThem) {
  StageRunner stages(Serving());
  std::optional<JobTasks> tasks;
  Decisions decisions;
  StageRequest request = {.call = {.spec = {.records = 1}}, .more = true, .wait = true};
  EXPECT_FALSE(stages.Accept(request, tasks, decisions));
  stages.Supply(request, kNever, 1, tasks.value());
  ASSERT_THAT(tasks->LeaseToIdleWorkers(kNever, 1), ElementsAre(0));
  EXPECT_THAT(stages.ReplyTo(request.call, tasks).value().tasks, SizeIs(1));

  request.finished = StageReport{.task = 0};
  ASSERT_OK(tasks->Finish(stages.Accept(request, tasks, decisions).value(), decisions));
  stages.Advance(tasks, decisions);
  EXPECT_FALSE(tasks);
  EXPECT_EQ(stages.highest_version(), 1);
  EXPECT_TRUE(stages.ReplyTo(request.call, tasks).value().done);
}

TEST(StageRunnerTest, StoppingJobTakesNoNewStage) {
  const StageRunner stages(Serving());
  const StageCall call = {.spec = {.records = 1}};
  EXPECT_OK(stages.Check(call, /*wanted=*/true, kWhileServing));
  EXPECT_THAT(
      stages.Check(call, /*wanted=*/true, {.phase = Phase::kServing, .stop = Stop::kByOwner}),
      StatusIs(StatusCode::kUnavailable, "ending"));
}

TEST(StageRunnerTest, ReadOnlyJobPassesOverTraining) {
  StageRunner stages({.recovery = ShardRecovery::kReload});
  std::optional<JobTasks> tasks;
  Decisions decisions;
  const StageCall call = {.spec = {.records = 9}};
  stages.Accept({call}, tasks, decisions);
  EXPECT_FALSE(tasks);
  EXPECT_TRUE(stages.ReplyTo(call, tasks).value().done);
}

}  // namespace
}  // namespace tensorkeep::master
