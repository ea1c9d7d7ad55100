// An acknowledgement means that this very push has been applied, on every shard.
#include <future>

#include "client/shard_admin.h"
#include "core/push_id.h"
#include "tests/client/flaky_cluster.h"
#include "tests/support/process.h"

namespace tensorkeep::client {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

// A second client, whose pushes add 10 to both rows.
struct Rival {
  explicit Rival(const TestCluster& cluster) : client(cluster.Connect()) {}
  Update Tens() const { return Update().Gradient(table, ids, tens); }

  const std::unique_ptr<Client> client;
  const Tensor table = client->Declare(TableSpec()).value();
  const std::vector<int64_t> ids = IdsOfTwoShards();
  const std::vector<float> tens = {-10, -10};
};

TEST_F(SyncFaultsTest, AnotherPushForASlotIsRefusedAndARepeatCountsOnce) {
  const Rival rival(cluster_);
  for (const int32_t slots : {1, 2}) {  // In a step that has ended, and in one that has not.
    const StepSlot slot = {.step = *client_->LowestVersion(), .slot_count = slots};
    ASSERT_OK(client_->Push(Ones(), slot));
    const absl::Status refused = rival.client->Push(rival.Tens(), slot).status();
    EXPECT_THAT(refused, StatusIs(StatusCode::kAlreadyExists, "another push has taken slot 0"));
    EXPECT_TRUE(WasRefused(refused));
    EXPECT_OK(rival.client->Push(Update().Gradient(rival.table, ids_, ones_), slot));
  }
  ASSERT_OK(client_->Push(Update(), StepSlot{1, 1, 2, 0}));
  EXPECT_THAT(Rows(ReadAt::Fixed(2)), ElementsAre(-2, -2));
}

TEST_F(SyncFaultsTest, AMinibatchThatIsComputedAgainToOtherValuesCountsOnce) {
  const Rival rival(cluster_);
  ASSERT_OK(client_->Push(Ones(), StepSlot{.minibatch = true}));
  EXPECT_EQ(*rival.client->Push(rival.Tens(), StepSlot{.minibatch = true}), 1);
  EXPECT_THAT(Rows(), ElementsAre(-1, -1));
}

TEST_F(SyncFaultsTest, AMinibatchAndAnotherPushAreNoRepeatsOfEachOther) {
  ASSERT_OK(client_->Push(Ones(), StepSlot{.step = 0, .minibatch = true}));
  EXPECT_THAT(client_->Push(Ones(), StepSlot{0}), StatusIs(StatusCode::kAlreadyExists, "taken"));
  ASSERT_OK(client_->Push(Ones(), StepSlot{1}));
  EXPECT_THAT(client_->Push(Ones(), StepSlot{.step = 1, .minibatch = true}),
              StatusIs(StatusCode::kAlreadyExists, "taken"));
}

TEST_F(SyncFaultsTest, AMinibatchAndARivalLeaveTheSameWinnerOnEveryShard) {
  constexpr int kSteps = 300;
  auto others = std::async(std::launch::async, [&] {
    const Rival rival(cluster_);
    int pushes = 0;
    for (Version version = 0; version < kSteps; ++pushes) {
      version = rival.client->Push(rival.Tens()).value();
    }
    return pushes;
  });
  int minibatches = 0;
  for (Version step = 0; step < kSteps; step = *client_->LowestVersion()) {
    const absl::Status pushed =
        client_->Push(Ones(), StepSlot{.step = step, .minibatch = true}).status();
    ASSERT_TRUE(pushed.ok() || WasRefused(pushed)) << pushed;
    if (pushed.ok()) ++minibatches;
  }
  const auto expected = static_cast<float>((10 * others.get()) - minibatches);
  EXPECT_THAT(Rows(), ElementsAre(expected, expected));
}

struct QuickSweepTest : FaultsTest {
  QuickSweepTest() : FaultsTest(Mode::kSync, {.lease_lifetime = absl::Milliseconds(300)}) {}
};

TEST_F(QuickSweepTest, ADeadWritersPreparedPushIsDiscardedAndALiveOnePreparesAgain) {
  link_.prepares_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones()).ok());
  ASSERT_TRUE(Eventually([&] { return ListPrepared(*cluster_.shard_set(), Later())->empty(); }));
  EXPECT_EQ(*client_->Resend(), 1);
  EXPECT_THAT(Rows(), ElementsAre(-1, -1));
}

TEST(Identity, AWriterThatWasPausedForLongerThanReceiptsLastTakesTheNextStep) {
  const TestCluster cluster(Mode::kSync, 1);
  const Rival other(cluster);
  const auto writer = cluster.Connect({.timeout = absl::Seconds(1)});
  ASSERT_OK(other.client->Push(Update(), StepSlot{0, 0, 2}));
  ASSERT_THAT(writer->Push(Update()), StatusIs(StatusCode::kDeadlineExceeded, "undecided"));
  ASSERT_OK(other.client->Push(Update(), StepSlot{0, 1, 2}));
  constexpr Version kSteps = 8200;
  for (Version step = 1; step < kSteps; ++step) {
    ASSERT_OK(other.client->Push(Update(), StepSlot{step}));
  }
  EXPECT_EQ(writer->Resend().value(), kSteps + 1);
}

TEST_F(SyncFaultsTest, WritersWithoutIdsEachGetAStepOfTheirOwn) {
  constexpr int kPushesEach = 50;
  std::vector<std::future<void>> writers(4);
  for (std::future<void>& writer : writers) {
    writer = std::async(std::launch::async, [&] {
      const Rival rival(cluster_);
      for (int push = 0; push < kPushesEach; ++push) ASSERT_OK(rival.client->Push(rival.Tens()));
    });
  }
  writers.clear();
  EXPECT_EQ(*client_->LowestVersion(), 4 * kPushesEach);
  EXPECT_THAT(Rows(), ElementsAre(40 * kPushesEach, 40 * kPushesEach));
}

TEST_F(SyncFaultsTest, APushThatOneShardNeverPreparedTakesEffectNowhere) {
  link_.prepares_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones()).ok());
  EXPECT_EQ(*client_->Checkpoint(), 0);
  const Rival successor(cluster_);
  EXPECT_EQ(*successor.client->Push(successor.Tens()), 1);
  EXPECT_THAT(Rows(), ElementsAre(10, 10));
  EXPECT_EQ(*client_->Resend(), 2);
  EXPECT_THAT(Rows(), ElementsAre(9, 9));
}

TEST_F(SyncFaultsTest, ASuccessorSeesAllOfAPushThatItsPredecessorCommittedOnOneShard) {
  link_.blocks_completion = true;
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones()).ok());
  ASSERT_THAT(Rows(), ElementsAre(-1, 0));
  link_.blocks_completion = false;
  const Rival successor(cluster_);
  EXPECT_EQ(*successor.client->Push(successor.Tens()), 2);
  EXPECT_THAT(Rows(), ElementsAre(9, 9));
  EXPECT_OK(client_->Resend());
  EXPECT_THAT(Rows(), ElementsAre(9, 9));
}

TEST_F(SyncFaultsTest, TheMasterCompletesADeadWritersPushAndCanSave) {
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones(), StepSlot{0}).ok());
  EXPECT_THAT(Rows(ReadAt::Minimum(1)), ElementsAre(-1, -1));
  EXPECT_EQ(*client_->Checkpoint(), 1);
}

TEST(Identity, APushTooFarBackToTellIsAnErrorAndNoRepeat) {
  const TestCluster cluster(Mode::kSync, 1);
  const Rival writer(cluster);
  for (Version step = 0; step < 8192; ++step) {
    ASSERT_OK(writer.client->Push(Update(), StepSlot{step}));
  }
  EXPECT_OK(writer.client->Push(Update(), StepSlot{4096}));
  EXPECT_THAT(writer.client->Push(writer.Tens(), StepSlot{4095}),
              StatusIs(StatusCode::kFailedPrecondition, "cannot tell"));
}

class EndedLeaseTest : public FaultsTest {
 protected:
  // As the master does when the client has been silent.
  void EndTheLease() {
    ASSERT_OK_AND_ASSIGN(const auto shards,
                         cluster_.shard_set()->AskAll<v1::ShardProgress>(
                             proto::methods::kGetProgress, v1::Empty(), Later()));
    ASSERT_OK(cluster_.service().CloseStream(shards[0].streams().open(0).stream(), Later()));
  }
};

TEST_F(EndedLeaseTest, AClientThatWasPausedBetweenPushesGoesOn) {
  for (int push = 1; push <= 3; ++push) {
    ASSERT_OK_AND_ASSIGN(const Version version, client_->Push(Ones()));
    EXPECT_EQ(version, push);
    EndTheLease();
  }
  EXPECT_THAT(Rows(), ElementsAre(-3, -3));
}

TEST_F(EndedLeaseTest, AClientThatWasPausedWithinAPushBringsWhatTheShardsLack) {
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones()).ok());
  EndTheLease();
  ASSERT_THAT(Rows(), ElementsAre(-1, 0));
  ASSERT_OK(client_->Resend());
  EXPECT_THAT(Rows(), ElementsAre(-1, -1));
  ASSERT_OK(client_->Push(Ones()));
  EXPECT_THAT(Rows(ReadAt::Fixed(*client_->Checkpoint())), ElementsAre(-2, -2));
}

TEST_F(FaultsTest, AnotherPushAtALeasedStreamsPositionIsNotAcknowledged) {
  const StreamPosition position = {LeasedStream(1), 1};
  ASSERT_OK(cluster_.service().OpenStream(position.stream, Later()));
  const Rival rival(cluster_);
  ASSERT_OK(client_->Push(Ones(), position));
  EXPECT_OK(client_->Push(Ones(), position));
  EXPECT_THAT(rival.client->Push(rival.Tens(), position),
              StatusIs(StatusCode::kFailedPrecondition, "another push has taken"));
  EXPECT_THAT(Rows(), ElementsAre(-1, -1));
}

TEST(Identity, AStockStubsOtherPushForASlotIsRefused) {
  const TestCluster cluster(Mode::kSync, 1);
  const Rival client(cluster);
  const auto push = [&](float value) {
    v1::PushRequest request;
    request.mutable_slot()->set_slot_count(1);
    request.mutable_slot()->set_records(1);
    v1::Block& block = *request.add_blocks();
    block.set_tensor("t");
    block.set_ids(base::Bytes::Own(std::vector<int64_t>{4}).ToString());
    block.set_values(base::Bytes::Own(std::vector{value}).ToString());
    return RawCall(cluster.shard_address(0), proto::methods::kPush, {rpc::Serialize(request)});
  };
  ASSERT_OK(push(1));
  EXPECT_OK(push(1));
  EXPECT_THAT(push(2), StatusIs(StatusCode::kAlreadyExists, "taken"));
}

}  // namespace
}  // namespace tensorkeep::client
