#include <future>

#include "ps/memory/memory_budget.h"
#include "ps/memory/process_memory.h"
#include "ps/memory/push_queue.h"
#include "ps/memory/reply_budget.h"
#include "tests/support/later.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;

TEST(MemoryBudgetTest, IsShortFromFourFifthsAndKeepsRoomForWhatIsInFlight) {
  uint64_t used = 79'999;
  MemoryBudget budget;
  budget.Impose(100'000, [&] { return used; });
  EXPECT_OK(budget.CheckNotShort());
  used = 80'000;
  EXPECT_THAT(budget.CheckNotShort(), StatusIs(StatusCode::kResourceExhausted, "--memory-budget"));
  EXPECT_OK(budget.CheckFits(15'000));
  EXPECT_THAT(budget.CheckFits(15'001),
              StatusIs(StatusCode::kResourceExhausted, "short of memory"));
  budget.set_saving(true);
  EXPECT_OK(budget.CheckNotShort());
}

TEST(MemoryBudgetTest, ReadsItsGaugeOnlyAfterGrowthThatMatters) {
  int readings = 0;
  MemoryBudget budget;
  budget.Impose(256'000, [&] { return ++readings; });
  for (int i = 0; i < 11; ++i) budget.NoteGrowth(100);
  EXPECT_EQ(readings, 2);
}

TEST(MemoryLimitTest, IsTheTightestOfAGroupAndItsParents) {
  const ScratchDir root;
  const uint64_t machine = MemoryLimit(root.path());
  root.Write("proc/self/cgroup", "0::/pods/a/b\n");
  root.Write("sys/fs/cgroup/pods/a/b/memory.max", "max\n");
  EXPECT_EQ(MemoryLimit(root.path()), machine);
  root.Write("sys/fs/cgroup/pods/a/memory.max", "5000000\n");
  root.Write("sys/fs/cgroup/pods/memory.max", "9000000\n");
  EXPECT_EQ(MemoryLimit(root.path()), 5'000'000);
}

TEST(MemoryLimitTest, IsFoundWhereAContainerSeesOnlyItsOwnGroupOfVersionOne) {
  const ScratchDir root;
  root.Write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000000\n");
  EXPECT_EQ(MemoryLimit(root.path()), 7'000'000);
}

TEST(ReplyBudgetTest, AtItsBoundAReadWaitsUntilAnEarlierReplysBytesAreGone) {
  ReplyBudget budget;
  budget.set_max_bytes(1 << 20);
  base::Bytes sent = ReplyBudget::Tie(base::Bytes("rows"), budget.Take(4 << 20, Later()).value());
  const absl::Time before_it_stalls = absl::Now() + (ReplyBudget::kStall / 2);
  EXPECT_OK(budget.Take(100, absl::Now()));
  const absl::Status waited = budget.Take(1 << 20, absl::Now()).status();
  if (absl::Now() < before_it_stalls) {
    EXPECT_THAT(waited, StatusIs(StatusCode::kDeadlineExceeded, "replies to send"));
  }
  sent = {};
  EXPECT_OK(budget.Take(1 << 20, absl::Now()));
}

TEST(ReplyBudgetTest, AReaderThatStallsHoldsNobodyUpForLong) {
  ReplyBudget budget;
  budget.set_max_bytes(1 << 20);
  const auto stalled = budget.Take(1 << 20, Later());
  EXPECT_OK(budget.Take(1 << 20, Later()));
}

class PushQueueTest : public testing::Test {
 protected:
  PushQueueTest() { queue_.set_max_bytes(100); }

  void Read(PushQueue::Place& place, size_t bytes) {
    ASSERT_OK(place.AwaitRoom(absl::Now()));
    place.Add(bytes);
  }

  PushQueue queue_;
  PushQueue::Place first_{queue_};
  PushQueue::Place waiting_{queue_};
};

TEST_F(PushQueueTest, AtItsBoundOnePushReadsOnAndTheRestWait) {
  auto exempt = std::make_unique<PushQueue::Place>(queue_);
  Read(first_, 99);
  Read(waiting_, 1);
  Read(*exempt, 500);
  Read(*exempt, 500);
  EXPECT_THAT(waiting_.AwaitRoom(absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "is behind"));
  auto room = std::async(std::launch::async, [&] { return waiting_.AwaitRoom(Later()); });
  exempt.reset();
  EXPECT_OK(room.get());
}

TEST_F(PushQueueTest, ASenderThatStallsHoldsNobodyUpForLong) {
  Read(first_, 100);
  ASSERT_OK(first_.AwaitRoom(Later()));
  EXPECT_OK(waiting_.AwaitRoom(Later()));
}

TEST_F(PushQueueTest, AFenceLetsEveryPushBeRead) {
  Read(first_, 100);
  Read(first_, 100);
  queue_.LiftUntil(Later());
  EXPECT_OK(waiting_.AwaitRoom(absl::Now()));
  queue_.LiftUntil(absl::InfinitePast());
  EXPECT_FALSE(waiting_.AwaitRoom(absl::Now()).ok());
}

}  // namespace
}  // namespace tensorkeep::ps
