// What a JobState does when nodes die, freeze or are preempted.

#include <vector>

#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::_;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(ShardLossTest, RelaunchesUnderTheSameIdWithANewLaunchNumber) {
  JobState job = Started(Shape(Mode::kSync, 4, 0));
  ASSERT_EQ(Ask(job, 0), Training(0));
  const Actions actions = Kill(job, ShardNode(1));
  EXPECT_THAT(Only<action::ForgetShard>(actions), ElementsAre(FieldsAre(1)));
  EXPECT_THAT(Only<action::StartNode>(actions), ElementsAre(FieldsAre(ShardNode(1), 1, _, _)));
  EXPECT_THAT(Only<action::SurveyShards>(job.Handle(event::ShardRegistered{{1, 1}})), IsEmpty());
  EXPECT_TRUE(job.Serves({1, 1}));
  EXPECT_EQ(job.TaskOf(0), Training(0));
}

TEST(ShardLossTest, PredecessorsLateEventsChangeNothing) {
  JobState job = Started(Watched(Serving()));
  Kill(job, ShardNode(1));
  const event::ShardLaunch dead = {1, 0};
  EXPECT_THAT(job.Handle(event::NodeStarted{{ShardNode(1), 42}, 0}), IsEmpty());
  EXPECT_THAT(job.Handle(event::ShardRegistered{dead, 9}), IsEmpty());
  EXPECT_THAT(job.Handle(event::LogLost{dead, "gone"}), IsEmpty());
  EXPECT_FALSE(job.Serves(dead));
  EXPECT_TRUE(job.IsDismissed(dead));
  EXPECT_EQ(Reason(job), "ShardLost");

  Actions last;
  for (int i = 0; i < 4; ++i) {
    job.Handle(event::ShardHeard{{0}});
    EXPECT_THAT(job.Handle(event::ShardHeard{dead, 9, true, true}), IsEmpty());
    last = Pass(job, kSilence / 2);
  }
  EXPECT_THAT(Ends(last), ElementsAre(ShardNode(1)));
}

TEST(HeartbeatTest, SilentNodeIsKilledAndReplacedOnlyOnceItHasGone) {
  JobState job = Started(Watched(Shape(Mode::kSync, 4, 0, 1)));
  job.Handle(event::WorkerHeard{0});
  EXPECT_THAT(Pass(job, kSilence * 0.9), IsEmpty());
  job.Handle(event::ShardHeard{{0}});
  const Actions lapsed = Pass(job, kSilence * 0.1);
  EXPECT_THAT(Only<action::EndNode>(lapsed),
              ElementsAre(FieldsAre(ShardNode(1), true), FieldsAre(WorkerNode(0), true)));
  EXPECT_THAT(Starts(lapsed), IsEmpty());
  EXPECT_THAT(Starts(Kill(job, ShardNode(1))), ElementsAre(ShardNode(1)));
  EXPECT_EQ(job.status().conditions.back().message,
            "ps-1 sent no heartbeat for 10s, and was killed");
}

TEST(HeartbeatTest, LongRestoreIsLeftAloneForAsLongAsItBeatsAndAdvances) {
  JobShape shape = Watched(Serving());
  shape.shards = 1;
  JobState job = Loading(shape);
  for (Version replayed = 0; replayed < 1000; ++replayed) {
    job.Handle(event::ShardHeard{{0}, replayed / 50});
    ASSERT_THAT(Pass(job, kSilence / 2), IsEmpty());
  }
  EXPECT_THAT(Ends(Pass(job, kSilence / 2)), ElementsAre(ShardNode(0)));
}

TEST(HeartbeatTest, WorkerCommandIsWatchedOnlyFromItsFirstBeatUntilItLeaves) {
  JobShape shape = Watched(Serving());
  shape.success = SuccessPolicy::kAllWorkers;
  shape.past.workers = 3;
  JobState job = Started(shape);
  job.Handle(event::WorkerHeard{1});
  job.Handle(event::WorkerHeard{2});
  job.Handle(event::WorkerHeard{2, /*leaving=*/true});
  EXPECT_THAT(Ends(Pass(job, 3 * kSilence)),
              ElementsAre(ShardNode(0), ShardNode(1), WorkerNode(1)));
}

TEST(HeartbeatTest, AShortTimeoutLeavesAProgramTimeToLoad) {
  JobShape shape = Serving();
  shape.restarts.heartbeat_timeout = absl::Milliseconds(500);
  JobState job = Loading(shape);
  EXPECT_THAT(Ends(Pass(job, absl::Seconds(3))), IsEmpty());
  EXPECT_THAT(Ends(Pass(job, absl::Milliseconds(500))), SizeIs(2));
}

TEST(HeartbeatTest, NodeThatThawsAndLeavesBeforeItsKillIsStillReplaced) {
  JobState job = Started(Watched(Shape(Mode::kSync, 4, 0, 1)));
  ASSERT_THAT(Ends(Pass(job, 2 * kSilence)), SizeIs(3));
  EXPECT_THAT(Starts(Exit(job, WorkerNode(0))), ElementsAre(WorkerNode(1)));
  EXPECT_THAT(Starts(Exit(job, ShardNode(0), 1)), ElementsAre(ShardNode(0)));
}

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

TEST(WorkerLossTest, ReplacesUnderANewIdAndReissuesItsTask) {
  JobState job = Started(Shape(Mode::kAsync, 4, 0));
  ASSERT_EQ(Ask(job, 1), Training(0));
  EXPECT_THAT(Only<action::StartNode>(Kill(job, WorkerNode(1))),
              ElementsAre(FieldsAre(WorkerNode(2), 1, /*rank=*/1, /*workers=*/2)));
  EXPECT_EQ(Ask(job, 1), std::nullopt);
  EXPECT_EQ(Ask(job, 2), Training(0));
  job.Handle(Report(1, Training(0)));
  EXPECT_THAT(Kill(job, WorkerNode(1)), IsEmpty());
  EXPECT_EQ(job.progress().training.done, 0);
}

TEST(WorkerLossTest, TaskIsReissuedPastACheckpointBarrier) {
  JobShape shape = Shape(Mode::kAsync, 9, 0);
  shape.checkpoints.every = 1;
  JobState job = Started(shape);
  ASSERT_EQ(Ask(job, 1), Training(0));
  ASSERT_THAT(Only<action::TakeCheckpoint>(RunOneTask(job, 0)), SizeIs(1));
  ASSERT_EQ(Ask(job, 0), std::nullopt);
  Kill(job, WorkerNode(1));
  EXPECT_EQ(job.TaskOf(0), Training(0));
}

TEST(WorkerLossTest, JobFailsOnlyWhenEveryWorkerHasExitedWithTasksLeft) {
  JobState job = Started(Shape(Mode::kAsync, 4, 0));
  ASSERT_EQ(Ask(job, 1), Training(0));
  EXPECT_THAT(Starts(Exit(job, WorkerNode(1))), IsEmpty());
  EXPECT_EQ(Ask(job, 0), Training(0));
  Exit(job, WorkerNode(0));
  EXPECT_THAT(job.outcome().status, StatusIs(StatusCode::kAborted, "with tasks left"));
  EXPECT_EQ(Reason(job), "WorkersExited");
}

TEST(ShardPreemptionTest, WaitsForACheckpointThatBeganAfterTheSignal) {
  JobState job = Started(Allowing(0, Serving()));
  job.Handle(event::ShardHeard{{0}, 1, /*wants_checkpoint=*/true});
  const event::ShardHeard signalled = {.from = {1}, .version = 2, .preempted = true};
  job.Handle(signalled);
  EXPECT_THAT(Only<action::TakeCheckpoint>(job.Handle(event::CheckpointCommitted{1})), SizeIs(1));
  EXPECT_THAT(job.Handle(signalled), IsEmpty());
  EXPECT_FALSE(job.IsDismissed(signalled.from));

  EXPECT_THAT(Only<action::EndNode>(job.Handle(event::CheckpointCommitted{2})),
              ElementsAre(FieldsAre(ShardNode(1), /*by_force=*/false)));
  EXPECT_TRUE(job.IsDismissed(signalled.from));
  EXPECT_THAT(Starts(Exit(job, ShardNode(1), 128 + SIGTERM)), ElementsAre(ShardNode(1)));
}

TEST(ShardPreemptionTest, WithNothingToSaveItGoesAtOnceAndIsKilledIfItLingers) {
  JobState job = Started(Watched(Shape(Mode::kSync, 4, 0)));
  EXPECT_THAT(Only<action::EndNode>(job.Handle(event::ShardHeard{.from = {1}, .preempted = true})),
              ElementsAre(FieldsAre(ShardNode(1), false)));
  Pass(job, kSilence / 2);
  job.Handle(event::ShardHeard{{0}});
  job.Handle(event::ShardHeard{{1}});
  EXPECT_THAT(Only<action::EndNode>(Pass(job, kSilence / 2)),
              ElementsAre(FieldsAre(ShardNode(1), true)));
}

void ExpectRollBack(const JobState& job, const char* cause) {
  EXPECT_EQ(job.phase(), Phase::kEnded);
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kRollBack);
  EXPECT_THAT(job.outcome().status, StatusIs(StatusCode::kDataLoss, cause));
  EXPECT_FALSE(job.status().final());
}

TEST(RollBackTest, FollowsTheDeathOfAShardWithNoLogOnceClientsAreIn) {
  JobState loading = Loading(WithoutLogs(Serving()));
  EXPECT_THAT(Starts(Kill(loading, ShardNode(0))), SizeIs(1));

  JobState job = Started(WithoutLogs(Serving()));
  EXPECT_THAT(Starts(Kill(job, ShardNode(0))), IsEmpty());
  ExpectRollBack(job, "--durability none keeps no log");
}

TEST(RollBackTest, FollowsALostLog) {
  JobState job = Started(Serving());
  Kill(job, ShardNode(1));
  job.Handle(event::LogLost{event::ShardLaunch{1, 1}, "its log is missing"});
  ExpectRollBack(job, "ps-1 cannot recover: its log is missing");

  JobState surveyed = Loading(Serving());
  surveyed.Handle(event::LogLost{.cause = "they do not fit"});
  ExpectRollBack(surveyed, "they do not fit");
}

TEST(RollBackTest, FollowsALogThatEndsEarly) {
  JobState job = Started(Serving());
  job.Handle(event::ShardHeard{{1}, 7});
  Kill(job, ShardNode(1));
  job.Handle(event::ShardRegistered{{1, 1}, 6});
  ExpectRollBack(job, "ps-1 had version 7, but its log ends at version 6");
}

TEST(RollBackTest, LimitCountsOnlyThoseThatGetNoFurtherThanBefore) {
  JobShape shape = WithoutLogs(Allowing(2, Serving()));
  const auto die_at = [&shape](Version version) {
    JobState job = Started(shape);
    for (const NodeStatus& shard : job.status().nodes) {
      job.Handle(event::ShardHeard{{shard.node.id, shard.restarts}, version});
    }
    Kill(job, ShardNode(0));
    shape.past = job.past();
    return job;
  };
  for (const Version version : {5, 5, 6, 3}) ExpectRollBack(die_at(version), "keeps no log");
  EXPECT_THAT(die_at(6).outcome().status, StatusIs(StatusCode::kAborted, "after 2 rollbacks"));
}

TEST(RollBackTest, NextIncarnationGoesOnCountingLaunchesAndWorkerIds) {
  JobShape shape = WithoutLogs(Shape(Mode::kSync, 4, 0, 1));
  JobState first = Started(shape);
  Kill(first, ShardNode(0));
  shape.past = first.past();
  JobState second(shape);
  EXPECT_THAT(Only<action::StartNode>(second.Handle(event::Created{})),
              ElementsAre(FieldsAre(ShardNode(0), 1, _, _), FieldsAre(ShardNode(1), 1, _, _)));

  shape.past = second.past();  // It never got as far as its workers.
  EXPECT_THAT(Started(shape).status().nodes.back(), FieldsAre(WorkerNode(1), _, _, 1, "", "", _));
}

}  // namespace
}  // namespace tensorkeep::master
