// What a JobState does to take checkpoints while it trains or serves.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "job/description.h"
#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/master/state/rounds/rounds_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using action::TakeCheckpoint;
using ::testing::_;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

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
  Pass(job, 10 * job::RestartPolicy().stall_timeout);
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
  EXPECT_THAT(Starts(job.Handle(event::Reconciled{2, {.finished = {{0, 4}}}})), SizeIs(3));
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
  const event::Reconciled start = {25, {.finished = {{0, 5}}}};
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

TEST(CheckpointStateTest, RunToSaveTheLogsEndsOnceTheyAreInACheckpoint) {
  JobShape shape = Shape(Mode::kSync, 20, 0);
  shape.checkpoints.resumable = shape.only_save = true;
  JobState job = Started(shape, {2, {.finished = {{0, 4}}, .started = 6}});
  EXPECT_EQ(Ask(job, 0), Training(4));  // One shard has finished that step.
  job.Handle(event::CheckpointCommitted{3});
  EXPECT_EQ(job.outcome().kind, JobOutcome::Kind::kSaved);
  EXPECT_TRUE(job.outcome().all_saved);
}

}  // namespace
}  // namespace tensorkeep::master
