// What the client does when shards, masters and other senders let it down.
#include <atomic>
#include <future>
#include <numeric>

#include "client/shard_admin.h"
#include "core/placement.h"
#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "proto/shard.pb.h"
#include "tests/client/test_cluster.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Floats = std::vector<float>;

const TensorSpec& TableSpec() {
  static const TensorSpec spec = TensorSpec::Table("t", 1, {.learning_rate = 1});
  return spec;
}

// One id on each of two shards.
std::vector<int64_t> IdsOfTwoShards() {
  std::vector<int64_t> ids;
  for (int64_t id = 0; ids.size() < 2; ++id) {
    if (ShardOfId(id, 2) == std::ssize(ids)) ids.push_back(id);
  }
  return ids;
}

absl::StatusOr<std::vector<Bytes>> RawCall(const std::string& address, const char* method,
                                           std::vector<Bytes> requests) {
  std::vector<Bytes> replies;
  rpc::Call call{std::make_shared<rpc::Channel>(address), method, std::move(requests),
                 [&](Bytes reply) {
                   replies.push_back(std::move(reply));
                   return absl::OkStatus();
                 }};
  rpc::RunCalls({&call, 1}, Later());
  TK_RETURN_IF_ERROR(call.status);
  return replies;
}

// Stands between clients and shard 1, and fails pushes before or after the shard has them.
class FlakyLink {
 public:
  explicit FlakyLink(const TestCluster& cluster) : shard_(cluster.shard_address(1)) {
    std::vector<rpc::Method> forwarded;
    for (const char* method :
         {methods::kDeclare, methods::kPull, methods::kPush, methods::kDescribe,
          methods::kOpenStream, methods::kSealStream, methods::kCloseStream, methods::kGetModel,
          methods::kBeginRound, methods::kFreeze, methods::kSave, methods::kEndRound}) {
      forwarded.push_back({method, std::bind_front(&FlakyLink::Forward, this, method)});
    }
    server_ =
        rpc::Server::Start("127.0.0.1:0", std::move(forwarded), {ShardServerName(0, 1)}).value();
    v1::RegisterShardRequest request;
    request.set_shard(1);
    request.set_address(server_->address());
    EXPECT_OK(RawCall(cluster.address(), methods::kRegisterShard, {rpc::Serialize(request)}));
  }

  std::atomic<int> pushes_to_block = 0;
  std::atomic<int> replies_to_lose = 0;
  std::atomic<bool> breaks_model_streams = false;  // After their first chunk.
  std::atomic<bool> freeze_requested = false;

 private:
  absl::Status Forward(std::string_view method, rpc::ServerCall& call) {
    std::vector<Bytes> requests;
    while (auto request = call.Read()) requests.push_back(*std::move(request));
    const bool is_push = method == methods::kPush;
    if (method == methods::kFreeze) {
      freeze_requested = true;
      freeze_requested.notify_all();
    }
    if (is_push && pushes_to_block-- > 0) return absl::InternalError("blocked");
    TK_ASSIGN_OR_RETURN(const auto replies,
                        RawCall(shard_, std::string(method).c_str(), std::move(requests)));
    if (is_push && replies_to_lose-- > 0) return absl::UnavailableError("lost");
    for (const Bytes& reply : replies) {
      call.Write(reply);
      if (method == methods::kGetModel && breaks_model_streams)
        return absl::UnavailableError("cut");
    }
    return absl::OkStatus();
  }

  const std::string shard_;
  std::unique_ptr<rpc::Server> server_;
};

class FaultsTest : public testing::Test {
 protected:
  explicit FaultsTest(Mode mode = Mode::kAsync, ClusterServiceOptions service = {})
      : cluster_(mode, 2, 1,
                 {.job_dir = dir_.path(),
                  .checkpoints = {.cut_patience = absl::Seconds(1)},
                  .service = std::move(service)}) {}

  Update Ones() const { return Update().Gradient(table_, ids_, ones_); }

  Floats Rows(ReadAt at = {}) {
    Floats rows(2);
    EXPECT_OK(client_->Pull(Reads().Rows(table_, ids_, rows), at));
    return rows;
  }

  ScratchDir dir_;
  TestCluster cluster_;
  FlakyLink link_{cluster_};
  std::unique_ptr<Client> client_ = cluster_.Connect();
  const Tensor table_ = client_->Declare(TableSpec()).value();
  const std::vector<int64_t> ids_ = IdsOfTwoShards();
  const Floats ones_ = {1, 1};
};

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
  ASSERT_OK_AND_ASSIGN(const auto shards, cluster_.shard_set()->AskAll<v1::DescribeReply>(
                                              methods::kDescribe, v1::DescribeRequest(), Later()));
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
  ASSERT_OK_AND_ASSIGN(const TakenCheckpoint taken, cluster_.checkpointer().Take());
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
    ASSERT_OK_AND_ASSIGN(const auto reply,
                         RawCall(cluster_.address(), methods::kLeaseStream, {Bytes()}));
    v1::StreamLease lease;
    ASSERT_OK(rpc::Parse(reply.at(0), lease));
    link_.pushes_to_block = 1;
    ASSERT_FALSE(client_->Push(Ones(), StreamPosition{lease.stream(), 1}).ok());
  }
  EXPECT_THAT(Rows(ReadAt::Minimum(1)), ElementsAre(-1, 0));
  EXPECT_EQ(*client_->Checkpoint(), 1);
}

struct SyncFaultsTest : FaultsTest {
  SyncFaultsTest() : FaultsTest(Mode::kSync) {}
};

TEST_F(SyncFaultsTest, AHalfDeliveredSlotCanBeRecomputedFromItsVersion) {
  link_.pushes_to_block = 1;
  ASSERT_FALSE(client_->Push(Ones(), StepSlot{0}).ok());

  // A client that runs ahead must not take shard 0 further, which would drop version 0.
  const auto hasty = cluster_.Connect({.timeout = absl::Milliseconds(100)});
  EXPECT_FALSE(hasty->Push(Update(), StepSlot{1}).ok());

  EXPECT_THAT(Rows(ReadAt::Fixed(0)), ElementsAre(0, 0));
  EXPECT_EQ(*client_->Push(Ones(), StepSlot{0}), 1);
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
  block.set_ids(Bytes::Own(std::vector<int64_t>{4, 4}).ToString());
  v1::PullRequest pull;
  *pull.add_blocks() = block;
  v1::PushRequest push;
  push.mutable_slot()->set_slot_count(1);
  push.mutable_slot()->set_records(1);
  block.set_values(Bytes::Own(Floats{1, 2}).ToString());
  *push.add_blocks() = block;

  // A push that breaks off is dropped, and does not use up its identity.
  push.set_more(true);
  EXPECT_THAT(RawCall(cluster.shard_address(0), methods::kPush, {rpc::Serialize(push)}),
              StatusIs(StatusCode::kInvalidArgument, "before its last message"));
  push.set_more(false);
  ASSERT_OK(RawCall(cluster.shard_address(0), methods::kPush, {rpc::Serialize(push)}));

  ASSERT_OK_AND_ASSIGN(const auto replies,
                       RawCall(cluster.shard_address(0), methods::kPull, {rpc::Serialize(pull)}));
  v1::PullReply reply;
  ASSERT_OK(rpc::Parse(replies.at(0), reply));
  EXPECT_EQ(reply.version(), 1);
  EXPECT_THAT(Bytes(reply.blocks(0).values()).ToVector<float>(), ElementsAre(-3, -3));
}

TEST(Wire, GarbageGetsAnErrorAndHarmsNothing) {
  const TestCluster cluster(Mode::kAsync, 1);
  for (const char* method : {methods::kDeclare, methods::kStageValues, methods::kPull,
                             methods::kPush, methods::kGetModel, methods::kDescribe,
                             methods::kOpenStream, methods::kSealStream, methods::kCloseStream}) {
    for (const std::string& garbage : {std::string("\x7a\xff\xff\xff\xff\x0f"),
                                       std::string(40, '\xff'), std::string("\x7a\x05\x72\x09")}) {
      EXPECT_THAT(RawCall(cluster.shard_address(0), method, {Bytes(garbage)}),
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
                                          methods::kDrop, drop, Later()));
  const std::vector<float> values(2 * kMaxSliceElements, 3);
  ASSERT_OK_AND_ASSIGN(const Tensor dense,
                       client->Declare(TensorSpec::Dense("t", {std::ssize(values)}, {}), values));
  DenseCopy copy(dense);
  ASSERT_OK(client->Pull(Reads().Dense(copy)));
  EXPECT_TRUE(std::ranges::equal(copy.values(), values));
}

}  // namespace
}  // namespace tensorkeep
