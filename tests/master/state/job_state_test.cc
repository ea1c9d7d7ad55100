#include "master/state/job_state.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "job/description.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using ::testing::_;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::VariantWith;

TEST(JobStateTest, StartsWorkersOnceEveryShardIsUpAndReconciled) {
  JobState job(Shape(Mode::kSync, 4, 0, 1));
  EXPECT_THAT(Starts(job.Handle(event::Created{})), ElementsAre(ShardNode(0), ShardNode(1)));
  EXPECT_THAT(job.Handle(event::ShardRegistered{{1}}), IsEmpty());
  EXPECT_THAT(job.Handle(event::ShardRegistered{{1}}), IsEmpty());
  EXPECT_THAT(job.Handle(event::ShardRegistered{{0}}),
              ElementsAre(VariantWith<action::Reconcile>(_)));
  EXPECT_EQ(Ask(job, 0), std::nullopt);
  EXPECT_THAT(job.Handle(event::Reconciled{}),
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
  Pass(job, job::RestartPolicy().stall_timeout);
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
