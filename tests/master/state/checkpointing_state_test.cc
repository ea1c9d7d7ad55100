#include <random>
#include <set>

#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using action::TakeCheckpoint;
using ::testing::_;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr TakeCheckpoint kPermanent = {};
constexpr TakeCheckpoint kForEvaluation = {.temporary = true, .hold = true};

JobState StartedWith(JobShape shape, const CheckpointPolicy& policy,
                     const event::Surveyed& start = {}) {
  shape.checkpoints = policy;
  shape.start.version = start.version;
  return Started(shape, start);
}

// Worker 0 runs a whole sync step.
std::vector<TakeCheckpoint> RunStep(JobState& job) {
  RunOneTask(job, 0);
  return Only<TakeCheckpoint>(RunOneTask(job, 0));
}

TEST(CheckpointStateTest, SyncTrainingWaitsForTheFreezeButNotForTheWrite) {
  JobState job = StartedWith(Shape(Mode::kSync, 20, 0, 3), {.every = 1});
  ASSERT_EQ(Ask(job, 0), Training(0));
  ASSERT_EQ(Ask(job, 1), Training(1));
  EXPECT_EQ(Ask(job, 2), std::nullopt);
  EXPECT_THAT(job.Handle(Report(1, Training(1))), IsEmpty());
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(Report(0, Training(0)))), ElementsAre(kPermanent));
  EXPECT_EQ(job.TaskOf(2), std::nullopt);

  job.Handle(event::CheckpointFrozen{1});
  EXPECT_EQ(job.TaskOf(2), Training(2));
  RunOneTask(job, 2);
  EXPECT_THAT(RunOneTask(job, 2), IsEmpty());  // One round at a time.
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(event::CheckpointCommitted{1})), SizeIs(1));
}

TEST(CheckpointStateTest, OverdueCheckpointComesAfterTheStepsThatAreLeased) {
  JobState job = StartedWith(Shape(Mode::kSync, 20, 0), {.period = absl::Seconds(5)});
  EXPECT_THAT(RunStep(job), IsEmpty());
  ASSERT_EQ(Ask(job, 0), Training(2));
  EXPECT_THAT(job.Handle(event::TimePassed{absl::Seconds(5)}), IsEmpty());
  EXPECT_THAT(RunStep(job), ElementsAre(kPermanent));
  job.Handle(event::CheckpointCommitted{2});
  EXPECT_THAT(job.Handle(event::TimePassed{absl::Seconds(5)}), IsEmpty());  // Nothing is new.
}

TEST(CheckpointStateTest, JobSucceedsOnlyOnceItsLastCheckpointIsCommitted) {
  JobState job = StartedWith(Shape(Mode::kSync, 2, 1), {.every = 1, .at_end = true});
  EXPECT_THAT(RunStep(job), ElementsAre(TakeCheckpoint{.last = true}));
  EXPECT_THAT(Only<action::ComputeDigest>(RunOneTask(job, 0)), IsEmpty());
  EXPECT_EQ(job.phase(), Phase::kSaving);
  EXPECT_THAT(Only<action::ComputeDigest>(job.Handle(event::CheckpointCommitted{1})), SizeIs(1));
}

TEST(CheckpointStateTest, SlowCheckpointIsNoStallButAFailedOneEndsTraining) {
  JobState job = StartedWith(Shape(Mode::kSync, 20, 0), {.every = 1});
  RunStep(job);
  Pass(job, 10 * RestartPolicy().stall_timeout);
  EXPECT_EQ(job.phase(), Phase::kTraining);
  job.Handle(event::CheckpointFailed{absl::ResourceExhaustedError("a.sst: disk full")});
  EXPECT_THAT(job.outcome().status, StatusIs(absl::StatusCode::kResourceExhausted, "a.sst"));
}

TEST(CheckpointStateTest, WorkersStartAfterALongLoadWhichIsNoStall) {
  JobShape shape = Shape(Mode::kSync, 20, 0, 3);
  shape.start = {.version = 2, .load_time = absl::Hours(1)};
  JobState job = Loading(shape);
  job.Handle(event::ShardRegistered{{0}, 2});
  Pass(job, absl::Hours(1));
  job.Handle(event::ShardRegistered{{1}, 2});
  EXPECT_THAT(Starts(job.Handle(event::Surveyed{2, {.finished = {{0, 4}}}})), SizeIs(3));
  EXPECT_EQ(Ask(job, 0), Training(4));
  EXPECT_EQ(job.progress().training.done, 4);
}

TEST(CheckpointStateTest, ResumedAsyncJobLeasesOnlyUnfinishedTasks) {
  JobState job = StartedWith(Shape(Mode::kAsync, 6, 0), {}, {4, {.finished = {{0, 2}, {3, 5}}}});
  EXPECT_EQ(Ask(job, 0), Training(2));
  EXPECT_EQ(Ask(job, 1), Training(5));
  RunOneTask(job, 0);
  RunOneTask(job, 1);
  job.Handle(event::DigestComputed{});
  EXPECT_EQ(job.outcome().records, 6);
}

TEST(CheckpointStateTest, PushesBesideTheTasksDoNotMakeCheckpointsRarer) {
  JobState job = StartedWith(Shape(Mode::kAsync, 60, 0), {.every = 6});
  std::vector<Version> saved;
  for (Version shards = 2; shards <= 60; shards += 2) {  // Each task has another push beside it.
    if (Only<TakeCheckpoint>(RunOneTask(job, 0)).empty()) continue;
    job.Handle(event::CheckpointFrozen{shards});
    job.Handle(event::CheckpointCommitted{shards});
    saved.push_back(shards);
  }
  EXPECT_THAT(saved, ElementsAre(12, 24, 36, 48, 60));
}

TEST(CheckpointStateTest, ResumedJobCountsEarlierPushesBesideItsTasks) {
  const event::Surveyed start = {25, {.finished = {{0, 5}}}};
  JobState by_versions = StartedWith(Shape(Mode::kAsync, 60, 0), {.every = 2}, start);
  EXPECT_THAT(Only<TakeCheckpoint>(RunOneTask(by_versions, 0)), ElementsAre(kPermanent));
  EXPECT_EQ(Ask(by_versions, 0), std::nullopt);

  JobState by_time = StartedWith(Shape(Mode::kAsync, 60, 0), {.period = absl::Seconds(5)}, start);
  RunOneTask(by_time, 0);
  EXPECT_THAT(Only<TakeCheckpoint>(Pass(by_time, absl::Seconds(5))), ElementsAre(kPermanent));
}

TEST(CheckpointStateTest, HeartbeatsTellOfPushesBesideTheTasks) {
  JobState job = StartedWith(Shape(Mode::kAsync, 60, 0), {.every = 6});
  RunOneTask(job, 0);
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(event::ShardHeard{{0}, 6})), ElementsAre(kPermanent));
}

TEST(CheckpointStateTest, AsyncRunEndsAtTheVersionOfItsLastCheckpoint) {
  JobState job = StartedWith(Shape(Mode::kAsync, 1, 1), {.at_end = true});
  EXPECT_THAT(Only<TakeCheckpoint>(RunOneTask(job, 0)), ElementsAre(TakeCheckpoint{.last = true}));
  EXPECT_EQ(Ask(job, 0), std::nullopt);
  job.Handle(event::CheckpointCommitted{7});
  ASSERT_EQ(job.TaskOf(0), Scoring(7, 0));
  RunOneTask(job, 0);
  job.Handle(event::DigestComputed{});
  EXPECT_EQ(job.outcome().version, 7);
}

TEST(CheckpointStateTest, ServingOutlivesAFailedCheckpointUnlessItIsTheLast) {
  JobState job = StartedWith(Serving(), {.every = 10, .at_end = true, .resumable = true});
  const event::CheckpointFailed failed = {absl::ResourceExhaustedError("disk full")};
  EXPECT_THAT(job.Handle(event::ShardHeard{{0}, 9}), IsEmpty());
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(event::ShardHeard{{0}, 25})), SizeIs(1));
  EXPECT_THAT(job.Handle(failed), ElementsAre(::testing::VariantWith<action::Announce>(_)));
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(event::ShardHeard{{0}, 30})), SizeIs(1));

  EXPECT_THAT(job.Handle(event::Interrupted{}), IsEmpty());
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(event::CheckpointCommitted{30})), SizeIs(1));
  job.Handle(failed);
  EXPECT_EQ(job.outcome().status, failed.error);
}

TEST(CheckpointStateTest, LongLogBringsOneCheckpoint) {
  JobState job = Started(Shape(Mode::kAsync, 9, 0));
  const event::ShardHeard long_log = {.from = {0}, .version = 1, .wants_checkpoint = true};
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(long_log)), ElementsAre(kPermanent));
  job.Handle(long_log);
  EXPECT_THAT(Only<TakeCheckpoint>(job.Handle(event::CheckpointCommitted{1})), IsEmpty());
  EXPECT_THAT(job.Handle(event::ShardHeard{{0}, 2, /*wants_checkpoint=*/true}), IsEmpty());
}

TEST(CheckpointStateTest, SettlingEndsOnceTheLogsAreInACheckpoint) {
  JobShape shape = Shape(Mode::kSync, 20, 0);
  shape.checkpoints.resumable = shape.only_settle = true;
  JobState job = Started(shape, {2, {.finished = {{0, 4}}, .started = 6}});
  EXPECT_EQ(Ask(job, 0), Training(4));  // One shard has finished that step.
  job.Handle(event::CheckpointCommitted{3});
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kSettled);
  EXPECT_TRUE(job.outcome().settled);
}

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
