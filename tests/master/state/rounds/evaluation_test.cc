// What a JobState does to evaluate checkpoints beside its training.

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <set>
#include <vector>

#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/master/state/rounds/rounds_fixture.h"

namespace tensorkeep::master {
namespace {

using action::TakeCheckpoint;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

TEST(EvaluationStateTest, RunsBesideTrainingOnACommittedCheckpointAndReleasesIt) {
  JobState job = StartedWith(Shape(Mode::kSync, 20, 2), {.eval_every = 1});
  EXPECT_THAT(RunStep(job), ElementsAre(kForEvaluation));
  job.Handle(event::CheckpointFrozen{1});
  EXPECT_EQ(Ask(job, 0), Training(2));
  job.Handle(event::CheckpointCommitted{1});
  ASSERT_EQ(Ask(job, 1), Scoring(1, 0));
  RunOneTask(job, 0);
  EXPECT_EQ(Ask(job, 0), Training(3));

  EXPECT_THAT(job.Handle(Report(1, Scoring(2, 0))), IsEmpty());
  EXPECT_EQ(job.TaskOf(1), Scoring(1, 0));
  RunOneTask(job, 1);
  const Actions actions = RunOneTask(job, 1);
  EXPECT_EQ(Only<action::ReportEvaluation>(actions).at(0).evaluation.metrics.records, 2);
  EXPECT_THAT(Only<action::ReleaseCheckpoint>(actions), ElementsAre(FieldsAre(1)));
}

TEST(EvaluationStateTest, TrainingWaitsWhileTheBacklogIsFull) {
  JobState job = StartedWith(Shape(Mode::kSync, 20, 1, 3), {.eval_every = 1});
  for (int32_t version = 1; version <= kMaxPendingEvaluations; ++version) {
    ASSERT_THAT(RunStep(job), SizeIs(1));
    job.Handle(event::CheckpointCommitted{version});
    ASSERT_EQ(Ask(job, version), Scoring(version, 0));
  }
  EXPECT_THAT(RunStep(job), IsEmpty());
  EXPECT_EQ(Ask(job, 0), std::nullopt);
  EXPECT_THAT(Only<TakeCheckpoint>(RunOneTask(job, 1)), SizeIs(1));
}

TEST(EvaluationStateTest, OneThatWasCutShortIsRepeatedOnResuming) {
  JobState job =
      StartedWith(Shape(Mode::kSync, 20, 1), {.eval_every = 2}, {2, {.finished = {{0, 4}}}});
  EXPECT_EQ(Ask(job, 0), std::nullopt);
  job.Handle(event::CheckpointCommitted{2});
  EXPECT_EQ(job.TaskOf(0), Scoring(2, 0));
}

TEST(EvaluationStateTest, PredictionWaitsForASlowReader) {
  JobState job = Started(Shape(Mode::kSync, 0, 60, 1));
  int64_t tasks = 0;
  for (; Ask(job, 0); ++tasks) {
    const Actions actions = job.Handle(event::TaskFinished{0, *job.TaskOf(0), 1, 0, {}, {0.5F}});
    ASSERT_EQ(Only<action::DeliverScores>(actions).at(0).first_record,
              tasks * kEvaluationBatchSize);
  }
  EXPECT_EQ(tasks, 16);
  job.Handle(event::ScoresDelivered{});
  EXPECT_EQ(job.TaskOf(0), Scoring(0, 16));
}

// Plays workers and shards that take their turns at random, and repeat old reports.
class RandomTurns {
 public:
  RandomTurns(const JobShape& shape, uint32_t seed)
      : job(Started(shape)), plan_(*shape.plan), workers_(shape.past.workers), random_(seed) {}

  void Turn() {
    const auto worker = static_cast<int32_t>(random_() % (workers_ + 1));
    if (worker == workers_) return TurnOfTheShards();
    const std::optional<TaskId> task = job.TaskOf(worker);
    if (!task) return Post(event::TaskWanted{worker});
    if (task->kind == TaskKind::kTraining) {
      ++pushes_;
    } else if (task->version != plan_.last_version()) {
      EXPECT_TRUE(held.contains(task->version));
    }
    reports_.push_back(Report(worker, *task));
    Post(reports_.back());
    Post(reports_[random_() % reports_.size()]);
  }

  JobState job;
  std::vector<Version> saved;
  std::set<Version> held;

 private:
  void TurnOfTheShards() {
    if (!round_) return;
    if (!frozen_) {
      frozen_ = plan_.VersionAfter(pushes_);
      return Post(event::CheckpointFrozen{*frozen_});
    }
    if (!round_->temporary) saved.push_back(*frozen_);
    if (round_->hold) held.insert(*frozen_);
    EXPECT_LE(std::ssize(held), kMaxPendingEvaluations);
    round_.reset();
    Post(event::CheckpointCommitted{*std::exchange(frozen_, std::nullopt)});
  }

  void Post(const Event& event) {
    const Actions actions = job.Handle(event);
    for (const auto& release : Only<action::ReleaseCheckpoint>(actions)) {
      EXPECT_EQ(held.erase(release.version), 1);
    }
    for (const TakeCheckpoint& take : Only<TakeCheckpoint>(actions)) {
      EXPECT_FALSE(std::exchange(round_, take));
    }
  }

  const TaskPlan plan_;
  const int32_t workers_;
  std::mt19937 random_;
  int64_t pushes_ = 0;
  std::vector<Event> reports_;
  std::optional<TakeCheckpoint> round_;
  std::optional<Version> frozen_;
};

TEST(EvaluationStateTest, AlwaysEndsWithEachTaskCountedOnce) {
  constexpr int64_t kEvaluationTasks = 7;
  for (uint32_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(absl::StrCat("seed ", seed));
    const Mode mode = seed % 2 == 0 ? Mode::kSync : Mode::kAsync;
    JobShape shape = Shape(mode, 25, kEvaluationTasks, static_cast<int32_t>(1 + seed % 9));
    shape.checkpoints = {.every = 4, .at_end = true, .eval_every = 3};
    RandomTurns turns(shape, seed);
    for (int turn = 0; turns.job.phase() != Phase::kDigesting; ++turn) {
      ASSERT_LT(turn, 100'000);
      turns.Turn();
    }
    std::vector<Version> evaluated;
    for (const Evaluation& evaluation : turns.job.outcome().evaluations) {
      EXPECT_EQ(evaluation.metrics.records, kEvaluationTasks);
      EXPECT_THAT(evaluated, Each(::testing::Lt(evaluation.version)));
      evaluated.push_back(evaluation.version);
    }
    EXPECT_THAT(turns.held, IsEmpty());
    EXPECT_EQ(evaluated.back(), shape.plan->last_version());
    EXPECT_EQ(turns.saved.back(), shape.plan->last_version());
    if (mode == Mode::kAsync) continue;
    EXPECT_THAT(evaluated, ElementsAre(3, 6, 9, 12, 13));
    EXPECT_THAT(turns.saved, ElementsAre(4, 8, 12, 13));
  }
}

}  // namespace
}  // namespace tensorkeep::master
