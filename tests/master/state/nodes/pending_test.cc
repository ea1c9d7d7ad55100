// What a JobState does with pods that wait to start.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "job/description.h"
#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"

namespace tensorkeep::master {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr absl::Duration kPendingTimeout = job::RestartPolicy().pending_timeout;

Actions Pend(JobState& job, launcher::NodeId node, const std::string& obstacle,
             bool hopeless = false) {
  return job.Handle(event::NodeStarted{
      {.node = node, .pod = "pod", .pending = true, .obstacle = obstacle, .hopeless = hopeless}});
}

// Its workers have been launched, and nothing is known of them yet.
JobState WithWorkersLaunched(const JobShape& shape) {
  JobState job = Loading(shape);
  for (const int32_t shard : {0, 1}) job.Handle(event::ShardRegistered{{shard, 0}});
  job.Handle(event::Reconciled{});
  return job;
}

TEST(PendingTest, ShardIsNeitherSilentNorStalledButFailsTheJobInTheEnd) {
  JobState job(Watched(Serving()));
  job.Handle(event::Created{});
  for (const int32_t shard : {0, 1}) Pend(job, ShardNode(shard), "Unschedulable: no room");
  EXPECT_THAT(Pend(job, ShardNode(0), "Unschedulable: no room"), IsEmpty());
  EXPECT_EQ(job.status().nodes.front().obstacle, "Unschedulable: no room");
  EXPECT_THAT(Pass(job, kPendingTimeout - absl::Seconds(1)), IsEmpty());
  Pass(job, absl::Seconds(1));
  EXPECT_EQ(Reason(job), "NodePending");
  EXPECT_THAT(job.outcome().status.ToString(), AllOf(HasSubstr("ps-0"), HasSubstr("no room")));
}

TEST(PendingTest, SilenceCountsFromWhenThePodRuns) {
  JobState job(Watched(Serving()));
  job.Handle(event::Created{});
  for (const int32_t shard : {0, 1}) Pend(job, ShardNode(shard), "");
  Pass(job, 10 * kSilence);
  job.Handle(event::NodeStarted{{.node = ShardNode(1), .pod = "pod"}});
  EXPECT_THAT(Ends(Pass(job, kSilence)), IsEmpty());
  EXPECT_THAT(Ends(Pass(job, kSilence)), ElementsAre(ShardNode(1)));
}

TEST(PendingTest, WorkersMayWaitForAsLongAsOneRuns) {
  JobShape shape = Shape(Mode::kSync, 4, 0);
  shape.restarts.task_timeout = absl::InfiniteDuration();
  JobState job = WithWorkersLaunched(shape);
  job.Handle(event::NodeStarted{{WorkerNode(0)}});
  Pend(job, WorkerNode(1), "Unschedulable");
  Pass(job, 2 * kPendingTimeout);
  EXPECT_EQ(job.status().state(), ConditionType::kRunning);
  // It would never ask for a task, and so never hear that it is to stop.
  EXPECT_THAT(Ends(job.Handle(event::ScaleRequested{1})), ElementsAre(WorkerNode(1)));

  JobState none = WithWorkersLaunched(shape);
  for (const int32_t worker : {0, 1}) Pend(none, WorkerNode(worker), "Unschedulable");
  Pass(none, kPendingTimeout);
  EXPECT_EQ(Reason(none), "NodePending");
}

TEST(PendingTest, ObstacleThatCannotPassFailsTheJobAtOnce) {
  JobState job = WithWorkersLaunched(Shape(Mode::kSync, 4, 0));
  Pend(job, WorkerNode(1), "InvalidImageName", /*hopeless=*/true);
  Pass(job, absl::Milliseconds(50));
  EXPECT_THAT(job.outcome().status.ToString(),
              HasSubstr("worker-1 cannot start: InvalidImageName"));
}

// Worker 0 dies with a slot of the first step, while worker 1 waits in the second.
JobState BlockedOnAPendingSuccessor(JobState job) {
  const Actions actions = job.Handle(event::NodeExited{{.node = WorkerNode(0), .disrupted = true}});
  job.Handle(event::NodeStarted{{.node = WorkerNode(2), .pending = true},
                                Only<action::StartNode>(actions).at(0).launch});
  return job;
}

TEST(PendingTest, WaitingWorkerIsGivenTheTaskOfOneWhoseSuccessorIsPending) {
  JobState started = Started(Shape(Mode::kSync, 4, 0));
  ASSERT_EQ(Ask(started, 0), Training(0));
  RunOneTask(started, 1);
  ASSERT_EQ(Ask(started, 1), Training(2));
  JobState job = BlockedOnAPendingSuccessor(std::move(started));
  EXPECT_THAT(Ends(Pass(job, absl::Milliseconds(50))), IsEmpty());
  EXPECT_EQ(job.TaskOf(1), std::nullopt);
  EXPECT_THAT(job.Handle(event::TaskFailed{1, Training(2), absl::CancelledError()}), IsEmpty());
  EXPECT_EQ(Ask(job, 1), Training(0));
}

TEST(PendingTest, WaitingScriptMakesRoomForASuccessorThatStaysPending) {
  JobShape shape = Serving();
  shape.success = job::SuccessPolicy::kAllWorkers;
  shape.past.workers = 2;
  JobState started = Started(shape);
  const auto take = [&](int32_t worker, std::optional<StageReport> finished) {
    started.Handle(StageRequest{{worker, "", 0, {.records = 4, .batches_per_step = 2}},
                                std::move(finished),
                                0,
                                true,
                                true});
    return started.TaskOf(worker);
  };
  ASSERT_EQ(take(0, {}), Training(0));
  ASSERT_EQ(take(1, {}), Training(1));
  ASSERT_EQ(take(1, StageReport{.task = 1}), Training(2));
  JobState job = BlockedOnAPendingSuccessor(std::move(started));
  EXPECT_THAT(Ends(Pass(job, absl::Minutes(1))), IsEmpty());
  EXPECT_THAT(Ends(Pass(job, absl::Minutes(1))), ElementsAre(WorkerNode(1)));
}

TEST(PendingTest, StopDoesNotWaitLongForAShardThatCannotStart) {
  JobShape shape = Serving();
  shape.checkpoints.resumable = true;
  JobState job = Started(shape);
  job.Handle(event::NodeExited{{.node = ShardNode(0), .disrupted = true}});
  job.Handle(event::NodeStarted{{.node = ShardNode(0), .pending = true}, 1});
  job.Handle(event::Interrupted{});
  Pass(job, absl::Minutes(1));
  EXPECT_EQ(Reason(job), "Stopped");
  EXPECT_FALSE(job.outcome().all_saved);
}

}  // namespace
}  // namespace tensorkeep::master
