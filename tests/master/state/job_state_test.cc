#include "master/state/job_state.h"

#include <absl/strings/str_cat.h>

#include <random>

#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using ::testing::_;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::VariantWith;

TEST(JobStateTest, StartsWorkersOnceEveryShardIsUpAndSurveyed) {
  JobState job(Shape(Mode::kSync, 4, 0, 1));
  EXPECT_THAT(Starts(job.Handle(event::Created{})), ElementsAre(ShardNode(0), ShardNode(1)));
  EXPECT_THAT(job.Handle(event::ShardRegistered{{1}}), IsEmpty());
  EXPECT_THAT(job.Handle(event::ShardRegistered{{1}}), IsEmpty());
  EXPECT_THAT(job.Handle(event::ShardRegistered{{0}}),
              ElementsAre(VariantWith<action::SurveyShards>(_)));
  EXPECT_EQ(Ask(job, 0), std::nullopt);
  EXPECT_THAT(job.Handle(event::Surveyed{}),
              ElementsAre(VariantWith<action::AdmitClients>(_), VariantWith<action::StartNode>(_)));
  EXPECT_EQ(Ask(job, 0), Training(0));
}

TEST(JobStateTest, SyncLeasesRunAtMostOneStepAhead) {
  JobState job = Started(Shape(Mode::kSync, 10, 0, 5));
  for (int32_t worker = 0; worker < 4; ++worker) EXPECT_EQ(Ask(job, worker), Training(worker));
  EXPECT_EQ(Ask(job, 4), std::nullopt);
  job.Handle(Report(1, Training(1)));
  EXPECT_EQ(job.TaskOf(4), std::nullopt);
  job.Handle(Report(0, Training(0)));
  EXPECT_EQ(job.TaskOf(4), Training(4));
}

TEST(JobStateTest, EvaluationWaitsForTheLastTrainingTask) {
  JobState job = Started(Shape(Mode::kAsync, 1, 1));
  ASSERT_EQ(Ask(job, 0), Training(0));
  EXPECT_EQ(Ask(job, 1), std::nullopt);
  job.Handle(Report(0, Training(0)));
  EXPECT_EQ(job.TaskOf(1), Scoring(1, 0));
}

TEST(JobStateTest, SucceedsWithTheDigestOfTheFinalVersion) {
  JobState job = Started(Shape(Mode::kSync, 3, 0));
  RunOneTask(job, 0);
  RunOneTask(job, 1);
  EXPECT_THAT(RunOneTask(job, 0), ElementsAre(VariantWith<action::ReportLoss>(FieldsAre(2, 3, 0.5)),
                                              VariantWith<action::ComputeDigest>(
                                                  FieldsAre(FieldsAre(ReadAt::Kind::kFixed, 2)))));
  EXPECT_TRUE(job.IsDismissed(WorkerNode(0)));
  EXPECT_THAT(Starts(Kill(job, WorkerNode(1))), IsEmpty());
  job.Handle(event::DigestComputed{"digest"});
  EXPECT_EQ(job.phase(), Phase::kEnded);
  EXPECT_OK(job.outcome().status);
  EXPECT_EQ(job.outcome().version, 2);
  EXPECT_EQ(job.outcome().records, 3);
  EXPECT_EQ(job.outcome().model_digest, "digest");
}

TEST(JobStateTest, ShardThatNeverComesUpStallsTheJob) {
  JobState job = Loading(Shape(Mode::kSync, 4, 0));
  job.Handle(event::ShardRegistered{{0}});
  Pass(job, RestartPolicy().stall_timeout);
  EXPECT_THAT(job.outcome().status,
              StatusIs(absl::StatusCode::kDeadlineExceeded, "ps-1 has not come up"));
}

TEST(JobStateTest, ServingJobNeverStalls) {
  JobState job = Started(Serving());
  Pass(job, absl::Hours(1000));
  EXPECT_EQ(job.phase(), Phase::kServing);
}

TEST(JobStateTest, EachTaskCountsOnceUnderRepeatedAndLateCalls) {
  constexpr int64_t kMinibatches = 51;
  constexpr int64_t kEvaluationTasks = 9;
  for (uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    std::mt19937 random(seed);
    const auto workers = static_cast<int32_t>(1 + random() % 9);
    const Mode mode = seed % 2 == 0 ? Mode::kSync : Mode::kAsync;
    JobState job = Started(Shape(mode, kMinibatches, kEvaluationTasks, workers));
    std::vector<Event> sent;
    std::vector<int> runs(kMinibatches);
    while (job.phase() < Phase::kSaving) {
      const auto worker = static_cast<int32_t>(random() % workers);
      const std::optional<TaskId> task = job.TaskOf(worker);
      if (task && task->kind == TaskKind::kTraining) ++runs.at(task->index);
      sent.push_back(task ? Event(Report(worker, *task)) : event::TaskWanted{worker});
      job.Handle(sent.back());
      job.Handle(sent[random() % sent.size()]);
      ASSERT_LT(sent.size(), 100'000);
    }
    job.Handle(event::DigestComputed{});
    EXPECT_THAT(runs, Each(1));
    EXPECT_EQ(job.outcome().records, kMinibatches);
    EXPECT_EQ(job.outcome().metrics.value().records, kEvaluationTasks);
  }
}

JobShape Resumable(JobShape shape) {
  shape.checkpoints = {.at_end = true, .resumable = true};
  return shape;
}

constexpr event::Interrupted kPreempted = {.preempted = true};

TEST(InterruptionTest, EndsAStartingJobAtOnce) {
  JobState job = Loading(Resumable(Shape(Mode::kSync, 4, 0)));
  EXPECT_THAT(job.Handle(kPreempted), IsEmpty());
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kInterrupted);
  EXPECT_FALSE(job.outcome().settled);  // The logs have not even been read.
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
  EXPECT_TRUE(idle.outcome().settled);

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
  EXPECT_FALSE(job.outcome().settled);
}

TEST(InterruptionTest, WaitsForTheLastCheckpointButNotForTheLastEvaluation) {
  JobState job = Started(Resumable(Shape(Mode::kAsync, 1, 1)));
  RunOneTask(job, 0);
  EXPECT_THAT(job.Handle(kPreempted), IsEmpty());
  EXPECT_EQ(job.phase(), Phase::kEvaluating);
  job.Handle(event::CheckpointCommitted{1});
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kInterrupted);
  EXPECT_TRUE(job.outcome().settled);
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
  EXPECT_FALSE(job.outcome().settled);  // Only the logs have those slots.
}

JobState WithCommands(SuccessPolicy policy) {
  JobShape shape = Resumable(Serving());
  shape.success = policy;
  shape.past.workers = 3;
  return Started(shape);
}

TEST(SuccessPolicyTest, ChiefDecidesAloneEvenAfterItWasReplaced) {
  JobState job = WithCommands(SuccessPolicy::kChief);
  EXPECT_THAT(Only<action::TakeCheckpoint>(Exit(job, WorkerNode(1))), IsEmpty());
  ASSERT_THAT(Starts(Kill(job, WorkerNode(0))), ElementsAre(WorkerNode(3)));
  EXPECT_THAT(Only<action::TakeCheckpoint>(Exit(job, WorkerNode(3))), SizeIs(1));
  Exit(job, WorkerNode(2), 1);
  job.Handle(event::CheckpointCommitted{5});
  job.Handle(event::DigestComputed{});
  EXPECT_EQ(job.status().state(), ConditionType::kSucceeded);
  EXPECT_EQ(job.outcome().version, 5);
}

TEST(SuccessPolicyTest, AllWorkersWaitsForEveryRank) {
  JobState job = WithCommands(SuccessPolicy::kAllWorkers);
  Exit(job, WorkerNode(0));
  Kill(job, WorkerNode(1));
  Exit(job, WorkerNode(2));
  EXPECT_EQ(job.phase(), Phase::kServing);
  EXPECT_THAT(Only<action::TakeCheckpoint>(Exit(job, WorkerNode(3))), SizeIs(1));
}

TEST(SuccessPolicyTest, RanksThatAreScaledAwayAreAskedToEndAndNotWaitedFor) {
  JobState job = WithCommands(SuccessPolicy::kAllWorkers);
  Exit(job, WorkerNode(0));
  EXPECT_THAT(Only<action::EndNode>(job.Handle(event::ScaleRequested{1})),
              ElementsAre(FieldsAre(WorkerNode(2), false), FieldsAre(WorkerNode(1), false)));
  EXPECT_EQ(job.phase(), Phase::kSaving);
}

std::vector<std::string> Conditions(const JobState& job) {
  std::vector<std::string> names;
  for (const Condition& condition : job.status().conditions) {
    names.push_back((condition.holds ? "" : "not ") + ConditionName(condition.type));
  }
  return names;
}

TEST(JobConditionsTest, RunningAndRestartingTakeTurnsUntilAFinalOne) {
  EXPECT_THAT(Conditions(Loading(Serving())), ElementsAre("Created"));
  JobState job = Started(Shape(Mode::kAsync, 1, 0));
  Kill(job, WorkerNode(1));
  EXPECT_THAT(Conditions(job), ElementsAre("Created", "Running"));
  Kill(job, ShardNode(0));
  Kill(job, ShardNode(1));
  job.Handle(event::ShardRegistered{{0, 1}});
  EXPECT_THAT(Conditions(job), ElementsAre("Created", "Restarting"));
  job.Handle(event::ShardRegistered{{1, 1}});
  EXPECT_THAT(Conditions(job), ElementsAre("Created", "Running"));

  RunOneTask(job, 0);
  job.Handle(event::TimePassed{.now = absl::FromUnixSeconds(9)});
  job.Handle(event::DigestComputed{});
  Kill(job, ShardNode(0));
  EXPECT_THAT(Conditions(job), ElementsAre("Created", "not Running", "Succeeded"));
  EXPECT_EQ(job.status().start_time, absl::UnixEpoch());
  EXPECT_EQ(job.status().completion_time, absl::FromUnixSeconds(9));
}

TEST(JobConditionsTest, CountsAreOfProcessesAndARequestedRestartIsNoFailure) {
  JobState job = Started(Shape(Mode::kAsync, 1, 0, 3));
  Kill(job, ShardNode(0));
  Kill(job, WorkerNode(1));
  Exit(job, WorkerNode(2));
  job.Handle(event::RestartRequested{WorkerNode(3)});
  Kill(job, WorkerNode(3));
  EXPECT_THAT(job.status().counts.at(launcher::Role::kShard), FieldsAre(2, 0, 1));
  EXPECT_THAT(job.status().counts.at(launcher::Role::kWorker), FieldsAre(2, 1, 1));

  job.Handle(event::ShardRegistered{{0, 1}});
  RunOneTask(job, 0);
  job.Handle(event::DigestComputed{});
  EXPECT_THAT(job.status().counts.at(launcher::Role::kShard), FieldsAre(0, 2, 1));
  EXPECT_THAT(job.status().counts.at(launcher::Role::kWorker), FieldsAre(0, 3, 1));
}

}  // namespace
}  // namespace tensorkeep::master
