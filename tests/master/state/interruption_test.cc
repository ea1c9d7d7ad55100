// What a JobState does when it is preempted, or stopped by its owner.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr event::Interrupted kPreempted = {.preempted = true};

TEST(InterruptionTest, EndsAStartingJobAtOnce) {
  JobState job = Loading(Resumable(Shape(Mode::kSync, 4, 0)));
  EXPECT_THAT(job.Handle(kPreempted), IsEmpty());
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kInterrupted);
  EXPECT_FALSE(job.outcome().all_saved);  // The logs have not even been read.
}

TEST(InterruptionTest, SavesTrainingAndThenLeavesItRestartingOrSuspended) {
  for (const bool preempted : {true, false}) {
    JobState job = Started(Resumable(Shape(Mode::kAsync, 4, 0)));
    RunOneTask(job, 0);
    EXPECT_THAT(Only<action::TakeCheckpoint>(job.Handle(event::Interrupted{preempted})), SizeIs(1));
    EXPECT_EQ(Ask(job, 0), std::nullopt);
    job.Handle(event::CheckpointCommitted{1});
    EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kInterrupted);
    EXPECT_THAT(job.outcome().status, StatusIs(absl::StatusCode::kCancelled, "version 1 is saved"));
    EXPECT_EQ(job.status().state(),
              preempted ? ConditionType::kRestarting : ConditionType::kSuspended);
    EXPECT_EQ(Reason(job), preempted ? "Preempted" : "Stopped");
  }
}

TEST(InterruptionTest, TakesNoCheckpointIfNothingIsNewOrNothingCanResume) {
  JobState idle = Started(Resumable(Shape(Mode::kAsync, 4, 0)));
  EXPECT_THAT(idle.Handle(kPreempted), IsEmpty());
  EXPECT_TRUE(idle.outcome().all_saved);

  JobState passing = Started(Shape(Mode::kAsync, 4, 0));
  RunOneTask(passing, 0);
  EXPECT_THAT(passing.Handle(kPreempted), IsEmpty());
  EXPECT_THAT(passing.outcome().status, StatusIs(absl::StatusCode::kCancelled, "preempted"));
  EXPECT_EQ(passing.status().state(), ConditionType::kFailed);
}

TEST(InterruptionTest, StillReissuesTheTaskThatItsCheckpointWaitsFor) {
  JobState job = Started(Resumable(Shape(Mode::kAsync, 4, 0)));
  RunOneTask(job, 0);
  ASSERT_EQ(Ask(job, 1), Training(1));
  job.Handle(kPreempted);
  Kill(job, WorkerNode(1));
  EXPECT_EQ(Ask(job, 0), Training(1));
}

// The shards may each have other slots of that step from an earlier master's time. If one of them
// completes it, so must all.
TEST(InterruptionTest, StillLeasesTheRestOfAStepThatHasBegun) {
  JobState job = Started(Resumable(Shape(Mode::kSync, 8, 0, 1)), {1, {.finished = {{0, 2}}}});
  RunOneTask(job, 0);
  job.Handle(kPreempted);
  ASSERT_EQ(Ask(job, 0), Training(3));
  RunOneTask(job, 0);
  EXPECT_EQ(Ask(job, 0), std::nullopt);
}

TEST(InterruptionTest, LeavesTheJobToResumeIfTheShardsFindNoCut) {
  JobState job = Started(Resumable(Shape(Mode::kAsync, 4, 0)));
  RunOneTask(job, 0);
  job.Handle(kPreempted);
  job.Handle(event::CheckpointFailed{absl::AbortedError("no cut")});
  EXPECT_EQ(Reason(job), "Preempted");
  EXPECT_FALSE(job.outcome().all_saved);
}

TEST(InterruptionTest, WaitsForTheLastCheckpointButNotForTheLastEvaluation) {
  JobState job = Started(Resumable(Shape(Mode::kAsync, 1, 1)));
  RunOneTask(job, 0);
  EXPECT_THAT(job.Handle(kPreempted), IsEmpty());
  EXPECT_EQ(job.phase(), Phase::kEvaluating);
  job.Handle(event::CheckpointCommitted{1});
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kInterrupted);
  EXPECT_TRUE(job.outcome().all_saved);
}

TEST(InterruptionTest, ComesTooLateOnceTheTasksAreDone) {
  JobState job = Started(Resumable(Shape(Mode::kAsync, 1, 0)));
  RunOneTask(job, 0);
  for (const Event& next : {Event(event::CheckpointCommitted{1}), Event(event::DigestComputed{})}) {
    EXPECT_THAT(job.Handle(event::Interrupted{}), IsEmpty());
    job.Handle(next);
  }
  EXPECT_EQ(job.status().state(), ConditionType::kSucceeded);
}

TEST(InterruptionTest, DoesNotWaitForTheCheckOfTheModel) {
  JobShape shape = Resumable(Shape(Mode::kAsync, 1, 0));
  shape.checks_model = true;
  JobState job = Started(shape);
  const Actions trained = RunOneTask(job, 0);
  EXPECT_THAT(Only<action::CheckModel>(trained), SizeIs(1));
  EXPECT_THAT(Only<action::TakeCheckpoint>(trained), IsEmpty());
  EXPECT_THAT(Only<action::TakeCheckpoint>(job.Handle(kPreempted)), SizeIs(1));
  job.Handle(event::CheckpointCommitted{1});
  EXPECT_EQ(Reason(job), "Preempted");
}

TEST(InterruptionTest, IsHowServingEnds) {
  JobState job = Started(Resumable(Serving()));
  EXPECT_THAT(Only<action::TakeCheckpoint>(job.Handle(event::Interrupted{})),
              ElementsAre(action::TakeCheckpoint{.last = true}));
  job.Handle(event::CheckpointCommitted{.version = 7, .slots_pending = true});
  EXPECT_EQ(job.status().state(), ConditionType::kSucceeded);
  EXPECT_FALSE(job.outcome().all_saved);  // Only the logs have those slots.
}

}  // namespace
}  // namespace tensorkeep::master
