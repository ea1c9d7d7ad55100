// What a JobState does with tasks that fail, and workers that are stuck.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(StuckWorkerTest, IsKilledButNotOneThatIsIdleOrWaitsForAnEarlierStep) {
  JobState job = Started(Shape(Mode::kSync, 20, 0, 4));
  ASSERT_EQ(Ask(job, 0), Training(0));
  RunOneTask(job, 1);
  ASSERT_EQ(Ask(job, 1), Training(2));
  ASSERT_EQ(Ask(job, 2), Training(3));
  ASSERT_EQ(Ask(job, 3), std::nullopt);
  EXPECT_THAT(Ends(Pass(job, kTaskTimeout)), ElementsAre(WorkerNode(0)));
  Kill(job, WorkerNode(0));
  EXPECT_EQ(job.TaskOf(3), Training(0));
}

TEST(StuckWorkerTest, TimeIsCountedFromItsLastReport) {
  JobState job = Started(Shape(Mode::kAsync, 4, 0));
  Ask(job, 1);
  Pass(job, kTaskTimeout * 0.9);
  RunOneTask(job, 0);
  EXPECT_THAT(Ends(Pass(job, kTaskTimeout * 0.9)), ElementsAre(WorkerNode(1)));
}

TEST(StuckWorkerTest, TimeStandsStillForAShardOrASaveButDoesNotStartAgain) {
  JobState job = Started(Shape(Mode::kAsync, 4, 0, 1));
  Ask(job, 0);
  Pass(job, kTaskTimeout * 0.9);
  Kill(job, ShardNode(0));
  EXPECT_THAT(Ends(Pass(job, kTaskTimeout)), IsEmpty());
  job.Handle(event::ShardRegistered{{0, 1}});
  job.Handle(event::ShardHeard{{1}, 1, /*wants_checkpoint=*/true});
  job.Handle(event::CheckpointFrozen{1});
  EXPECT_THAT(Ends(Pass(job, 10 * kTaskTimeout)), IsEmpty());
  job.Handle(event::CheckpointCommitted{1});
  EXPECT_THAT(Ends(Pass(job, kTaskTimeout * 0.1)), ElementsAre(WorkerNode(0)));
}

TEST(FailingTaskTest, FailsTheJobAtItsThirdErrorNamingTheRecordsAndTheCause) {
  JobState job = Started(Shape(Mode::kSync, 4, 0));
  for (const int32_t worker : {0, 1, 0}) {
    ASSERT_EQ(Ask(job, worker), Training(0));
    job.Handle(event::TaskFailed{worker, Training(0), absl::DataLossError("a.csv changed")});
  }
  EXPECT_EQ(
      job.outcome().status,
      absl::DataLossError("training on minibatch 1 of epoch 1 failed 3 times: a.csv changed"));
  EXPECT_EQ(job.outcome().failed_task, Training(0));
  EXPECT_EQ(job.outcome().culprit, WorkerNode(0));
}

TEST(FailingTaskTest, DivergedModelFailsTheJobAtOnce) {
  JobState job = Started(Shape(Mode::kSync, 4, 0));
  job.Handle(event::TaskFailed{1, Ask(job, 1).value(), absl::OutOfRangeError("diverged")});
  EXPECT_EQ(
      job.outcome().status,
      absl::OutOfRangeError("worker-1 failed while training on minibatch 1 of epoch 1: diverged"));
}

TEST(FailingTaskTest, EvaluationOfALostCheckpointRollsBackUnlessTheJobOnlyReads) {
  for (const ShardRecovery recovery : {ShardRecovery::kReplay, ShardRecovery::kReload}) {
    JobShape shape = Shape(Mode::kAsync, 1, 1);
    shape.recovery = recovery;
    JobState job = Started(shape);
    RunOneTask(job, 0);
    for (int error = 0; error < kMaxTaskErrors; ++error) {
      ASSERT_EQ(Ask(job, 0), Scoring(1, 0));
      job.Handle(event::TaskFailed{0, Scoring(1, 0), absl::DataLossError("1.sst is missing")});
    }
    EXPECT_EQ(job.phase(), Phase::kEnded);
    EXPECT_EQ(job.outcome().kind == JobOutcome::Kind::kRollBack,
              recovery == ShardRecovery::kReplay);
  }
}

TEST(FailingTaskTest, TimingOutOnAMissingShardIsNoFaultOfTheTask) {
  JobState job = Started(Shape(Mode::kSync, 4, 0));
  Kill(job, ShardNode(0));
  for (int error = 0; error <= kMaxTaskErrors; ++error) {
    ASSERT_EQ(Ask(job, 0), Training(0));
    job.Handle(event::TaskFailed{0, Training(0), absl::DeadlineExceededError("ps-0")});
  }
}

TEST(FailingTaskTest, FailsTheJobIfItKeepsKillingItsWorkerWhileOthersProgress) {
  JobState job = Started(Allowing(2, Shape(Mode::kAsync, 20, 0)));
  for (const int32_t worker : {1, 2, 3}) {
    ASSERT_EQ(Ask(job, worker), Training(0));
    RunOneTask(job, 0);
    Kill(job, WorkerNode(worker));
  }
  EXPECT_THAT(job.outcome().status,
              StatusIs(StatusCode::kAborted, "epoch 1 failed 3 times: worker-3 was killed"));
  EXPECT_EQ(job.outcome().failed_task, Training(0));
}

TEST(FailingTaskTest, FailsTheJobIfItsWorkerKeepsGettingStuck) {
  JobState job = Started(Shape(Mode::kAsync, 4, 0, 1));
  for (int32_t worker = 0; worker < kMaxTaskErrors; ++worker) {
    ASSERT_EQ(Ask(job, worker), Training(0));
    Pass(job, kTaskTimeout);
    KillAndRelaunch(job, WorkerNode(worker));
  }
  EXPECT_THAT(job.outcome().status, StatusIs(StatusCode::kAborted, "made no progress for 5m"));
}

}  // namespace
}  // namespace tensorkeep::master
