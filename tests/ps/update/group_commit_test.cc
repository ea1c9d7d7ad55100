#include <cmath>
#include <numeric>
#include <set>
#include <thread>

#include "tests/ps/logged_job.h"
#include "tests/ps/shard_fixture.h"

namespace tensorkeep::ps {
namespace {

constexpr int kPushers = 8;
constexpr int kRounds = 40;

// Adam's result depends on the order of the pushes, and on each one's step number.
TensorSpec OrderedTable() {
  return TensorSpec::Table("t", 1, DefaultOptimizer(OptimizerKind::kAdam, 0.1F));
}

Operation GradientOf(int pusher, int round) {
  return Gradient({0, 1 + (round * pusher)}, {static_cast<float>(pusher - round), 1});
}

// Two threads for each pusher, as if its every push were sent again before the answer came.
void PushTwiceAtOnce(const std::function<void(int pusher, int round)>& push) {
  std::vector<std::jthread> threads(size_t{2} * kPushers);
  for (int i = 0; i < std::ssize(threads); ++i) {
    threads[i] = std::jthread([&push, i] {
      for (int round = 0; round < kRounds; ++round) push(i / 2, round);
    });
  }
}

TEST(GroupCommitTest, StreamsCountOnceEachAndReplayAsTheyWereApplied) {
  LoggedJob job(Mode::kAsync, 1, Durability::kDisk);
  ASSERT_OK(job.Start());
  ASSERT_OK(job.Declare(OrderedTable()));
  for (int pusher = 0; pusher < kPushers; ++pusher) ASSERT_OK(job[0].streams().Open(pusher + 1));
  PushTwiceAtOnce([&](int pusher, int round) {
    const StreamPosition id{static_cast<StreamId>(pusher + 1), round + 1};
    EXPECT_FALSE(job[0].pushes().Accept({id, std::nullopt, {Gradient({0}, {NAN})}}, Later()).ok());
    EXPECT_OK(job[0].pushes().Accept({id, std::nullopt, {GradientOf(pusher, round)}}, Later()));
  });
  EXPECT_EQ(Describe(job[0].versions(), "t", Detail::kDigests, {}, Later())->version,
            kPushers * kRounds);
  const std::string before = job.State();
  job.CutPower();
  ASSERT_OK(job.Start());
  EXPECT_EQ(job.State(), before);
}

TEST(GroupCommitTest, APushThatTheDiskHasNoRoomForIsRefusedAlone) {
  LoggedJob job(Mode::kAsync, 1, Durability::kDisk);
  ASSERT_OK(job.Start());
  ASSERT_OK(job.Declare(OrderedTable()));
  for (int pusher = 0; pusher < kPushers; ++pusher) ASSERT_OK(job[0].streams().Open(pusher + 1));
  job.fs.SetCapacity(job.fs.used_bytes() + 200'000);
  Ids many(20'000);
  std::iota(many.begin(), many.end(), 0);
  const Operation large = Gradient(many, Floats(many.size(), 1));
  PushTwiceAtOnce([&](int pusher, int round) {
    const bool fits = pusher > 0;
    const StreamPosition id{static_cast<StreamId>(pusher + 1), fits ? round + 1 : 1};
    const Push push = {id, std::nullopt, {fits ? GradientOf(pusher, round) : large}};
    EXPECT_EQ(job[0].pushes().Accept(push, Later()).ok(), fits);
  });
}

TEST(GroupCommitTest, SlotsThatArriveTogetherGiveTheBitsOfThoseThatArriveInTurn) {
  std::set<uint64_t> digests;
  for (const bool together : {false, true}) {
    LoggedJob job(Mode::kSync, 1, Durability::kDisk);
    ASSERT_OK(job.Start());
    ASSERT_OK(job.Declare(OrderedTable()));
    const auto push = [&](int pusher, int round) {
      const StepSlot slot{round, pusher, kPushers};
      EXPECT_OK(job[0].pushes().Accept({slot, std::nullopt, {GradientOf(pusher, round)}}, Later()));
    };
    if (together) PushTwiceAtOnce(push);
    for (int i = 0; !together && i < kPushers * kRounds; ++i) push(i % kPushers, i / kPushers);
    digests.insert(job.Digest());
    job.CutPower();
    ASSERT_OK(job.Start());
    digests.insert(job.Digest());
  }
  EXPECT_EQ(digests.size(), 1);
}

}  // namespace
}  // namespace tensorkeep::ps
