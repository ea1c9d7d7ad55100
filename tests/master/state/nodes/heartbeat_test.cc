// What a JobState does with nodes that go silent.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "job/description.h"
#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"

namespace tensorkeep::master {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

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
  shape.success = job::SuccessPolicy::kAllWorkers;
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

}  // namespace
}  // namespace tensorkeep::master
