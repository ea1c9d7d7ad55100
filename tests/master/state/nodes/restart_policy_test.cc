// What a JobState does with nodes that keep failing.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <vector>

#include "job/description.h"
#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(RestartPolicyTest, BacksOffFromTheSecondFailureOnUpToABound) {
  JobState job = Started(Serving());
  std::vector<int> waits;
  for (int failure = 0; failure < 10; ++failure) {
    int waited = 0;
    for (Actions actions = Kill(job, ShardNode(0)); Starts(actions).empty(); waited += 50) {
      ASSERT_LT(waited, 60'000);
      actions = Pass(job, absl::Milliseconds(50));
    }
    waits.push_back(waited);
  }
  EXPECT_THAT(waits, ElementsAre(0, 50, 100, 200, 400, 800, 1600, 3200, 5000, 5000));
}

TEST(RestartPolicyTest, LimitCountsOnlyFailuresWithNoProgressBetweenThem) {
  JobState job = Started(Allowing(1, Shape(Mode::kAsync, 20, 0)));
  for (int32_t launch = 1; launch <= 10; ++launch) {
    ASSERT_THAT(Starts(Kill(job, ShardNode(0))), SizeIs(1));
    job.Handle(event::ShardRegistered{{0, launch}});
    if (launch % 2 == 0) {
      RunOneTask(job, 0);
    } else {
      job.Handle(event::ShardHeard{{1}, launch});
    }
  }
  EXPECT_EQ(job.phase(), Phase::kTraining);
}

TEST(RestartPolicyTest, UpdatesThatNoHeartbeatToldOfAreProgressToo) {
  JobState job = Started(Allowing(1, Serving()));
  for (int32_t launch = 1; launch <= 3; ++launch) {
    ASSERT_THAT(Starts(Kill(job, ShardNode(0))), SizeIs(1));
    job.Handle(event::ShardRegistered{{0, launch}, /*version=*/launch});
  }
}

TEST(RestartPolicyTest, LongUptimeIsProgressInAJobThatMayIdle) {
  JobState job = Started(Allowing(1, Serving()));
  for (int32_t launch = 1; launch <= 3; ++launch) {
    ASSERT_THAT(Starts(Kill(job, ShardNode(0))), SizeIs(1));
    job.Handle(event::ShardRegistered{{0, launch}});
    Pass(job, absl::Minutes(1));
  }
}

TEST(RestartPolicyTest, CrashLoopFailsTheJobAndNamesTheNode) {
  JobState job = Started(Allowing(2, Shape(Mode::kSync, 4, 0)));
  for (int failure = 0; failure < 3; ++failure) {
    ASSERT_EQ(job.phase(), Phase::kTraining);
    KillAndRelaunch(job, ShardNode(1));
  }
  EXPECT_THAT(job.outcome().status,
              StatusIs(StatusCode::kAborted, "ps-1 was killed by SIGKILL, after 2 restarts"));
  EXPECT_EQ(Reason(job), "CrashLoop");
  EXPECT_EQ(job.outcome().culprit, ShardNode(1));
  EXPECT_TRUE(job.outcome().failed_while_loading);
}

TEST(RestartPolicyTest, FirstPlainErrorExitFailsTheJob) {
  for (const launcher::NodeId first : {ShardNode(1), WorkerNode(1)}) {
    JobState job = Started(Shape(Mode::kSync, 4, 0));
    EXPECT_THAT(Starts(Exit(job, first, 1)), IsEmpty());
    Exit(job, WorkerNode(0), 2);
    EXPECT_THAT(job.outcome().status, StatusIs(StatusCode::kAborted, "exited with code 1"));
    EXPECT_EQ(job.outcome().culprit, first);
    EXPECT_EQ(Reason(job), "NodeFailed");
  }
}

TEST(RestartPolicyTest, WorkerThatGivesUpOnAMissingShardIsExcused) {
  JobState job = Started(Allowing(1, Shape(Mode::kSync, 4, 0, 1)));
  Kill(job, ShardNode(0));
  for (int32_t worker = 0; worker < 5; ++worker) {
    ASSERT_EQ(Ask(job, worker), Training(0));
    ASSERT_THAT(Starts(Exit(job, WorkerNode(worker), launcher::kTemporaryFailureCode)), SizeIs(1));
  }
}

void RunOutOfMemory(JobState& job, launcher::NodeId node) {
  Play(job,
       event::NodeExited{
           {.node = node, .signal = SIGKILL, .out_of_memory = true, .cause = "ran out of memory"}});
  Pass(job, kAnyBackOff);
}

TEST(DisruptionTest, EvictedCommandThatExitsWithZeroIsReplaced) {
  JobShape shape = Serving();
  shape.success = job::SuccessPolicy::kAllWorkers;
  shape.past.workers = 1;
  JobState job = Started(shape);
  EXPECT_THAT(Starts(Play(job, event::NodeExited{{.node = WorkerNode(0), .disrupted = true}})),
              ElementsAre(WorkerNode(1)));
}

TEST(OutOfMemoryTest, FailsTheJobAtTheThirdKillWhateverTheProgress) {
  JobState job = Started(Serving());
  for (int32_t kill = 1; kill < kMaxOutOfMemoryKills; ++kill) {
    RunOutOfMemory(job, ShardNode(1));
    job.Handle(event::ShardRegistered{{1, kill}, /*version=*/kill});
    ASSERT_EQ(job.status().state(), ConditionType::kRunning);
  }
  RunOutOfMemory(job, ShardNode(1));
  EXPECT_EQ(Reason(job), "OutOfMemory");
  EXPECT_THAT(job.outcome().status.ToString(), HasSubstr("ps-1 ran out of memory"));
}

TEST(OutOfMemoryTest, KillsThatAreHoursApartAreSurvived) {
  JobState job = Started(Serving());
  for (int32_t kill = 1; kill <= 2 * kMaxOutOfMemoryKills; ++kill) {
    RunOutOfMemory(job, ShardNode(1));
    job.Handle(event::ShardRegistered{{1, kill}});
    Pass(job, absl::Hours(1));
  }
  EXPECT_EQ(job.status().state(), ConditionType::kRunning);
}

}  // namespace
}  // namespace tensorkeep::master
