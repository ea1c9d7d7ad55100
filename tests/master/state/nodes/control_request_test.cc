// What a JobState does when its owner scales it, or has a node restarted.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job/description.h"
#include "master/state/job_shape.h"
#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(ScaleTest, AddsWorkersUnderNewIdsAndLetsRemovedOnesFinishTheirTasks) {
  JobState job = Started(Shape(Mode::kAsync, 9, 0));
  EXPECT_THAT(Starts(Play(job, event::ScaleRequested{3})), ElementsAre(WorkerNode(2)));
  ASSERT_EQ(Ask(job, 2), Training(0));
  EXPECT_THAT(Ends(job.Handle(event::ScaleRequested{1})), IsEmpty());
  EXPECT_TRUE(job.IsDismissed(WorkerNode(1)));
  EXPECT_THAT(Starts(Kill(job, WorkerNode(1))), IsEmpty());
  job.Handle(Report(2, Training(0)));
  EXPECT_EQ(job.progress().training.done, 1);
  EXPECT_EQ(Ask(job, 2), std::nullopt);
  EXPECT_THAT(Starts(job.Handle(event::ScaleRequested{2})), ElementsAre(WorkerNode(3)));
}

TEST(ScaleTest, WorkerThatWaitsForARemovedOnesTaskMakesRoomForIt) {
  JobState job = Started(Shape(Mode::kSync, 9, 0));
  ASSERT_EQ(Ask(job, 1), Training(0));
  RunOneTask(job, 0);
  ASSERT_EQ(Ask(job, 0), Training(2));
  job.Handle(event::ScaleRequested{1});
  Kill(job, WorkerNode(1));
  EXPECT_THAT(Ends(Pass(job, absl::Milliseconds(1))), ElementsAre(WorkerNode(0)));
  Kill(job, WorkerNode(0));
  EXPECT_EQ(Ask(job, 2), Training(0));
}

TEST(ScaleTest, DownToWorkersThatHaveExitedFailsTheJobRatherThanHangs) {
  JobState job = Started(Shape(Mode::kAsync, 9, 0));
  Exit(job, WorkerNode(0));
  Kill(job, WorkerNode(1));
  Kill(job, WorkerNode(2));  // Its successor has to back off.
  job.Handle(event::ScaleRequested{1});
  EXPECT_EQ(Reason(job), "WorkersExited");
}

TEST(ScaleTest, RefusesWhatMakesNoSense) {
  JobState job = Started(Shape(Mode::kAsync, 1, 0));
  for (const int32_t workers : {-1, 0, job::kMaxWorkers + 1}) {
    const event::ScaleRequested request = {workers};
    EXPECT_THAT(job.Check(request), StatusIs(StatusCode::kInvalidArgument, "1 to 1024"));
    EXPECT_THAT(job.Handle(request), IsEmpty());
  }
  RunOneTask(job, 0);
  const event::ScaleRequested sound = {3};
  EXPECT_THAT(job.Check(sound), StatusIs(StatusCode::kFailedPrecondition, "ending"));
  EXPECT_THAT(Started(Serving()).Check(sound),
              StatusIs(StatusCode::kFailedPrecondition, "no workers"));
}

TEST(RestartRequestTest, ReplacesANodeAsNoFailure) {
  JobState job = Started(Allowing(0, Shape(Mode::kSync, 4, 0, 1)));
  ASSERT_EQ(Ask(job, 0), Training(0));
  for (const launcher::NodeId node : {ShardNode(0), WorkerNode(0)}) {
    EXPECT_THAT(Ends(job.Handle(event::RestartRequested{node})), ElementsAre(node));
    EXPECT_THAT(Starts(Kill(job, node)), SizeIs(1));
  }
  EXPECT_EQ(Ask(job, 1), Training(0));
}

TEST(RestartRequestTest, WorkerThatHearsItIsDismissedAndExitsFirstIsStillReplaced) {
  JobState job = Started(Shape(Mode::kSync, 4, 0, 1));
  job.Handle(event::RestartRequested{WorkerNode(0)});
  EXPECT_THAT(Starts(Exit(job, WorkerNode(0))), ElementsAre(WorkerNode(1)));
}

TEST(RestartRequestTest, RefusesTheMasterAndNodesThatDoNotRun) {
  JobState job = Started(Shape(Mode::kSync, 4, 0));
  EXPECT_THAT(job.Check(event::RestartRequested{{launcher::Role::kMaster, 0}}),
              StatusIs(StatusCode::kInvalidArgument, "stop the job"));
  for (const launcher::NodeId node : {ShardNode(-1), ShardNode(2), WorkerNode(2)}) {
    const event::RestartRequested request = {node};
    EXPECT_THAT(job.Check(request), StatusIs(StatusCode::kNotFound, "is not running"));
    EXPECT_THAT(job.Handle(request), IsEmpty());
  }
}

TEST(RestartRequestTest, ShardWithNoLogIsSavedFirstAndNoPushComesBetween) {
  JobState job = Started(WithoutLogs(Serving()));
  const Actions actions = job.Handle(event::RestartRequested{ShardNode(1)});
  EXPECT_THAT(Ends(actions), IsEmpty());
  EXPECT_THAT(Only<action::TakeCheckpoint>(actions),
              ElementsAre(action::TakeCheckpoint{.last = true}));
  job.Handle(event::CheckpointCommitted{3});
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kRollBack);
}

}  // namespace
}  // namespace tensorkeep::master
