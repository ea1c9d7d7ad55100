// What the client does when shards, masters and other senders let it down.
#include <future>
#include <numeric>

#include "client/shard_admin.h"
#include "core/push_id.h"
#include "proto/shard.pb.h"
#include "tests/client/flaky_cluster.h"

namespace tensorkeep::client {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Floats = std::vector<float>;

TEST_F(FaultsTest, APushWhoseRepliesAreLostTakesEffectOnce) {
  link_.replies_to_lose = 3;
  EXPECT_EQ(*client_->Push(Ones()), 1);
  EXPECT_LT(link_.replies_to_lose, 0);
  EXPECT_THAT(Rows(), ElementsAre(-1, -1));
}

TEST_F(FaultsTest, ResendingCompletesAnUndecidedPush) {
  link_.pushes_to_block = 1;
  EXPECT_THAT(client_->Push(Ones()), StatusIs(StatusCode::kInternal, "undecided"));
  EXPECT_THAT(Rows(), ElementsAre(-1, 0));
  EXPECT_THAT(client_->Push(Ones()), StatusIs(StatusCode::kFailedPrecondition, "call Resend"));
  EXPECT_EQ(*client_->Resend(), 1);
  EXPECT_THAT(Rows(), ElementsAre(-1, -1));
  EXPECT_THAT(client_->Resend(), StatusIs(StatusCode::kFailedPrecondition, "no push"));
}

TEST_F(FaultsTest, AnAbandonedPushLeavesAllShardsAtOneVersionAndStepCount) {
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones()).ok());
  ASSERT_OK(client_->Close());
  ASSERT_OK_AND_ASSIGN(const auto shards,
                       cluster_.shard_set()->AskAll<v1::DescribeReply>(
                           proto::methods::kDescribe, v1::DescribeRequest(), Later()));
  for (const v1::DescribeReply& shard : shards) {
    EXPECT_EQ(shard.version(), 1);
    EXPECT_EQ(shard.tensors(0).steps(), 1);
  }
}

TEST_F(FaultsTest, ATaskThatIsRunAgainRepeatsNothing) {
  const StreamId stream = TaskStream(0, 3);
  for (const int64_t pushes : {2, 3}) {
    ASSERT_OK(OpenStream(*cluster_.shard_set(), stream, Later()));
    for (int64_t i = 1; i <= pushes; ++i)
      ASSERT_OK(client_->Push(Ones(), StreamPosition{stream, i}));
  }
  EXPECT_EQ(*CloseStream(*cluster_.shard_set(), stream, Later()), 3);
  EXPECT_THAT(client_->Push(Ones(), StreamPosition{stream, 3}),
              StatusIs(StatusCode::kFailedPrecondition, "has ended"));
  EXPECT_THAT(Rows(), ElementsAre(-3, -3));
}

TEST_F(FaultsTest, NoPushGoesOutBehindAnUndecidedOne) {
  const StreamId stream = TaskStream(0, 0);
  ASSERT_OK(cluster_.service().OpenStream(stream, Later()));
  link_.pushes_to_block = 1;
  auto first = client_->PushAsync(Ones(), StreamPosition{stream, 1});
  auto second = client_->PushAsync(Ones(), StreamPosition{stream, 2});
  EXPECT_THAT(first.get(), StatusIs(StatusCode::kInternal, "undecided"));
  EXPECT_THAT(second.get(), StatusIs(StatusCode::kFailedPrecondition, "not sent"));
  EXPECT_EQ(*cluster_.service().CloseStream(stream, Later()), 1);
}

TEST_F(FaultsTest, ACutWaitsForAHalfDeliveredPush) {
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones()).ok());
  auto resent = std::async(std::launch::async, [&] {
    link_.freeze_requested.wait(false);
    return client_->Resend();
  });
  ASSERT_OK_AND_ASSIGN(const master::TakenCheckpoint taken, cluster_.checkpointer().Take());
  EXPECT_OK(resent.get());
  EXPECT_EQ(taken.manifest.version, 1);
  EXPECT_THAT(Rows(ReadAt::Fixed(1)), ElementsAre(-1, -1));
}

TEST_F(FaultsTest, ACutThatCannotFinishIsDroppedAndLosesNoChange) {
  ASSERT_OK(client_->Checkpoint());
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones()).ok());
  EXPECT_THAT(client_->Checkpoint(), StatusIs(StatusCode::kAborted, "undecided push"));
  ASSERT_OK(client_->Resend());
  EXPECT_EQ(*client_->Checkpoint(), 1);
  EXPECT_THAT(Rows(ReadAt::Fixed(1)), ElementsAre(-1, -1));
}

TEST_F(FaultsTest, AModelStreamThatBreaksGoesOnWhereItWas) {
  const Tensor wide = *client_->Declare(TensorSpec::Table("wide", kMaxRowWidth, {}));
  std::vector<int64_t> ids(90);
  std::iota(ids.begin(), ids.end(), 0);
  ASSERT_OK(client_->Push(Update().Assign(wide, ids, Floats(ids.size() * kMaxRowWidth))));
  link_.breaks_model_streams = true;
  std::vector<int64_t> seen;
  ASSERT_OK(client_->GetModel({}, [&](const ModelChunk& chunk) {
    seen.insert(seen.end(), chunk.ids.begin(), chunk.ids.end());
    return absl::OkStatus();
  }));
  EXPECT_THAT(seen, testing::UnorderedElementsAreArray(ids));
}

struct ShortLeaseTest : FaultsTest {
  ShortLeaseTest() : FaultsTest(Mode::kAsync, {.lease_lifetime = absl::Milliseconds(150)}) {}
};

TEST_F(ShortLeaseTest, AVanishedClientsPushCountsAsEmptyWhereItIsMissing) {
  // Its pushes may find the lease over, since nobody renews it. Then it takes another.
  for (bool half_delivered = false; !half_delivered; half_delivered = Rows()[0] != 0) {
    ASSERT_OK_AND_ASSIGN(const auto reply, RawCall(cluster_.address(), proto::methods::kLeaseStream,
                                                   {base::Bytes()}));
    v1::StreamLease lease;
    ASSERT_OK(rpc::Parse(reply.at(0), lease));
    link_.pushes_to_block = 1;
    ASSERT_FALSE(client_->Push(Ones(), StreamPosition{lease.stream(), 1}).ok());
  }
  EXPECT_THAT(Rows(ReadAt::Minimum(1)), ElementsAre(-1, 0));
  EXPECT_EQ(*client_->Checkpoint(), 1);
}

TEST_F(SyncFaultsTest, AHalfDeliveredSlotCanBeRecomputedFromItsVersion) {
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones(), StepSlot{.minibatch = true}).ok());

  // A client that runs ahead must not take shard 0 further, which would drop version 0.
  const auto hasty = cluster_.Connect({.timeout = absl::Milliseconds(100)});
  EXPECT_FALSE(hasty->Push(Update(), StepSlot{1}).ok());

  EXPECT_THAT(Rows(ReadAt::Fixed(0)), ElementsAre(0, 0));
  EXPECT_EQ(*client_->Push(Ones(), StepSlot{.minibatch = true}), 1);
  EXPECT_THAT(Rows(ReadAt::Fixed(1)), ElementsAre(-1, -1));
}

TEST(Faults, NothingHangs) {
  const ClientOptions brief = {.timeout = absl::Milliseconds(200)};
  std::string address;
  {
    TestCluster cluster(Mode::kSync, 2);
    address = cluster.address();
    const auto client = cluster.Connect(brief);
    EXPECT_THAT(client->Pull(Reads(), ReadAt::Fixed(1)),
                StatusIs(StatusCode::kDeadlineExceeded, "shard 0 at"));
    cluster.StopShard(1);
    EXPECT_FALSE(client->Push(Update(), StepSlot{}).ok());
  }
  const auto client = Client::Connect(address, {.connect_timeout = absl::Milliseconds(200)});
  EXPECT_THAT(std::string(client.status().message()), testing::HasSubstr(address));
}

TEST(Faults, ARequestToStopEndsAWaitingCall) {
  const TestCluster cluster(Mode::kSync, 2);
  std::stop_source stop;
  const auto client = cluster.Connect({.stop = stop.get_token()});
  auto pull = client->PullAsync(Reads(), ReadAt::Minimum(1));
  stop.request_stop();
  EXPECT_THAT(pull.get(), StatusIs(StatusCode::kCancelled, ""));
}

TEST(Faults, AShardIsFoundAgainAtANewAddress) {
  TestCluster cluster(Mode::kSync, 2);
  const auto client = cluster.Connect();
  ASSERT_OK(client->Pull(Reads()));
  cluster.StopShard(0);
  auto pull = client->PullAsync(Reads());
  cluster.StartShard(0);
  EXPECT_OK(pull.get());
}

TEST(Wire, ProtobufsOwnClassesCanPushAndPull) {
  const TestCluster cluster(Mode::kSync, 1);
  ASSERT_OK(cluster.Connect()->Declare(TableSpec()));
  v1::Block block;
  block.set_tensor("t");
  block.set_ids(base::Bytes::Own(std::vector<int64_t>{4, 4}).ToString());
  v1::PullRequest pull;
  *pull.add_blocks() = block;
  v1::PushRequest push;
  push.mutable_slot()->set_slot_count(1);
  push.mutable_slot()->set_records(1);
  block.set_values(base::Bytes::Own(Floats{1, 2}).ToString());
  *push.add_blocks() = block;

  // A push that breaks off is dropped, and does not use up its identity.
  push.set_more(true);
  EXPECT_THAT(RawCall(cluster.shard_address(0), proto::methods::kPush, {rpc::Serialize(push)}),
              StatusIs(StatusCode::kInvalidArgument, "before its last message"));
  push.set_more(false);
  ASSERT_OK(RawCall(cluster.shard_address(0), proto::methods::kPush, {rpc::Serialize(push)}));

  ASSERT_OK_AND_ASSIGN(const auto replies, RawCall(cluster.shard_address(0), proto::methods::kPull,
                                                   {rpc::Serialize(pull)}));
  v1::PullReply reply;
  ASSERT_OK(rpc::Parse(replies.at(0), reply));
  EXPECT_EQ(reply.version(), 1);
  EXPECT_THAT(base::Bytes(reply.blocks(0).values()).ToVector<float>(), ElementsAre(-3, -3));
}

TEST(Wire, GarbageGetsAnErrorAndHarmsNothing) {
  const TestCluster cluster(Mode::kAsync, 1);
  for (const char* method :
       {proto::methods::kDeclare, proto::methods::kStageValues, proto::methods::kPull,
        proto::methods::kPush, proto::methods::kPrepare, proto::methods::kCommit,
        proto::methods::kDiscard, proto::methods::kComplete, proto::methods::kGetModel,
        proto::methods::kDescribe, proto::methods::kOpenStream, proto::methods::kSealStream,
        proto::methods::kCloseStream}) {
    for (const std::string& garbage : {std::string("\x7a\xff\xff\xff\xff\x0f"),
                                       std::string(40, '\xff'), std::string("\x7a\x05\x72\x09")}) {
      EXPECT_THAT(RawCall(cluster.shard_address(0), method, {base::Bytes(garbage)}),
                  StatusIs(StatusCode::kInvalidArgument, "not a valid"));
    }
  }
  EXPECT_EQ(*cluster.Connect()->Push(Update()), 1);
}

TEST(Faults, ADenseTensorMayFollowADropThatReachedOneShard) {
  const TestCluster cluster(Mode::kAsync, 2);
  const std::unique_ptr<Client> client = cluster.Connect();
  ASSERT_OK(client->Declare(TensorSpec::Table("t", 1, {})));
  v1::DropRequest drop;
  drop.set_table("t");
  drop.set_generation(1);
  ASSERT_OK(rpc::CallUnary<v1::DropReply>(std::make_shared<rpc::Channel>(cluster.shard_address(0)),
                                          proto::methods::kDrop, drop, Later()));
  const std::vector<float> values(2 * kMaxSliceElements, 3);
  ASSERT_OK_AND_ASSIGN(const Tensor dense,
                       client->Declare(TensorSpec::Dense("t", {std::ssize(values)}, {}), values));
  DenseCopy copy(dense);
  ASSERT_OK(client->Pull(Reads().Dense(copy)));
  EXPECT_TRUE(std::ranges::equal(copy.values(), values));
}

}  // namespace
}  // namespace tensorkeep::client
