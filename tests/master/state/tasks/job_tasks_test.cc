#include "master/state/tasks/job_tasks.h"

#include <gtest/gtest.h>

#include "tests/master/state/job_state_fixture.h"

namespace tensorkeep::master {
namespace {

using ::testing::ElementsAre;

JobTasks TasksWith(const TaskPolicy& policy) {
  return {Shape(Mode::kSync, 20, 0).plan.value(), Objective::kBinary, {}, policy};
}

void LeaseTo(JobTasks& tasks, int32_t worker) {
  tasks.AddIdleWorker(worker);
  ASSERT_THAT(tasks.LeaseToIdleWorkers(kNever, 1), ElementsAre(worker));
}

TEST(JobTasksTest, TimeoutCountsAgainstATaskOnlyIfNothingHinderedIt) {
  JobTasks tasks = TasksWith({});
  Decisions decisions;
  for (int32_t attempt = 0; attempt < 2 * kMaxTaskErrors; ++attempt) {
    ASSERT_FALSE(decisions.verdict());
    LeaseTo(tasks, 0);
    tasks.Fail({0, Training(0), absl::DeadlineExceededError("late")},
               /*hindered=*/attempt < kMaxTaskErrors, decisions);
  }
  EXPECT_EQ(VerdictOf<verdict::Fail>(decisions).value().task, Training(0));
}

TEST(JobTasksTest, DeathsHaveALimitOfTheirOwn) {
  JobTasks tasks = TasksWith({.max_deaths = 5});
  Decisions decisions;
  for (int32_t worker = 0; worker <= 5; ++worker) {
    ASSERT_FALSE(decisions.verdict());
    LeaseTo(tasks, worker);
    tasks.BlameDeath(worker, /*stuck=*/false, "killed", decisions);
  }
  EXPECT_EQ(VerdictOf<verdict::Fail>(decisions).value().culprit, WorkerNode(5));
}

TEST(JobTasksTest, TimerDecidesWhoIsBusy) {
  using Timer = TaskPolicy::Timer;
  for (const Timer timer : {Timer::kUnlessIdle, Timer::kWhileHolding, Timer::kOff}) {
    JobTasks tasks = TasksWith({.timer = timer});
    LeaseTo(tasks, 0);
    EXPECT_EQ(tasks.IsBusy(0), timer != Timer::kOff);
    EXPECT_EQ(tasks.IsBusy(1), timer == Timer::kUnlessIdle);
  }
}

TEST(JobTasksTest, StopCountsFromTheTaskThatAnEarlierMasterIssued) {
  const TaskPlan plan = Shape(Mode::kSync, 20, 0).plan.value();
  const JobTasks tasks(plan, Objective::kBinary, {});
  EXPECT_EQ(tasks.EarlyEnd(0, std::nullopt), 4);
  EXPECT_EQ(tasks.EarlyEnd(0, 2), 6);
  EXPECT_EQ(tasks.EarlyEnd(0, INT64_MAX), 6);
  EXPECT_EQ(tasks.EarlyEnd(0, -1), 4);
}

}  // namespace
}  // namespace tensorkeep::master
