// What a JobState does when the user's worker commands exit.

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

JobState WithCommands(job::SuccessPolicy policy) {
  JobShape shape = Resumable(Serving());
  shape.success = policy;
  shape.past.workers = 3;
  return Started(shape);
}

TEST(SuccessPolicyTest, ChiefDecidesAloneEvenAfterItWasReplaced) {
  JobState job = WithCommands(job::SuccessPolicy::kChief);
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
  JobState job = WithCommands(job::SuccessPolicy::kAllWorkers);
  Exit(job, WorkerNode(0));
  Kill(job, WorkerNode(1));
  Exit(job, WorkerNode(2));
  EXPECT_EQ(job.phase(), Phase::kServing);
  EXPECT_THAT(Only<action::TakeCheckpoint>(Exit(job, WorkerNode(3))), SizeIs(1));
}

TEST(SuccessPolicyTest, RanksThatAreScaledAwayAreAskedToEndAndNotWaitedFor) {
  JobState job = WithCommands(job::SuccessPolicy::kAllWorkers);
  Exit(job, WorkerNode(0));
  EXPECT_THAT(Only<action::EndNode>(job.Handle(event::ScaleRequested{1})),
              ElementsAre(FieldsAre(WorkerNode(2), false), FieldsAre(WorkerNode(1), false)));
  EXPECT_EQ(job.phase(), Phase::kSaving);
}

}  // namespace
}  // namespace tensorkeep::master
