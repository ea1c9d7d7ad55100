// Each limit of docs/reference/limits.md, at it and just past it.
#include <atomic>
#include <future>
#include <thread>

#include "proto/cluster.pb.h"
#include "proto/methods.h"
#include "ps/shard.h"
#include "rpc/unary.h"
#include "tests/support/process.h"
#include "tests/support/resource_cap.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::client {
namespace {

using absl::StatusCode;

class LimitsTest : public testing::Test {
 protected:
  absl::StatusOr<Tensor> Table(const std::string& name, int64_t width) {
    return client_->Declare(TensorSpec::Table(name, width, {.learning_rate = 1}));
  }

  void TearDown() override { EXPECT_OK(client_->LowestVersion()); }

  TestCluster cluster_{Mode::kAsync, 1};
  const std::unique_ptr<Client> client_ = cluster_.Connect();
};

TEST_F(LimitsTest, BytesOfAName) {
  const MemoryAndTimeCap cap(1024);
  EXPECT_OK(Table(std::string(kMaxNameBytes, 'n'), 1));
  EXPECT_THAT(Table(std::string(kMaxNameBytes + 1, 'n'), 1),
              StatusIs(StatusCode::kInvalidArgument, "256"));
}

TEST_F(LimitsTest, WidthOfARow) {
  const MemoryAndTimeCap cap(1024);
  ASSERT_OK_AND_ASSIGN(const Tensor table, Table("widest", kMaxRowWidth));
  const std::vector<int64_t> ids = {7};
  std::vector<float> row(kMaxRowWidth, 1);
  ASSERT_OK(client_->Push(Update().Gradient(table, ids, row)));
  ASSERT_OK(client_->Pull(Reads().Rows(table, ids, row)));
  EXPECT_EQ(row.back(), -1);
  EXPECT_THAT(Table("wider", kMaxRowWidth + 1), StatusIs(StatusCode::kInvalidArgument, "65536"));
}

TEST_F(LimitsTest, IdsOfACall) {
  if (kSanitized) GTEST_SKIP() << "it takes minutes";
  const MemoryAndTimeCap cap(6144);
  ASSERT_OK_AND_ASSIGN(const Tensor table, Table("t", 1));
  std::vector<int64_t> ids(kMaxIdsPerTensor + 1);
  std::vector<float> rows(ids.size());
  const auto refused = StatusIs(StatusCode::kInvalidArgument, "the limit is 67108864");
  EXPECT_THAT(client_->Pull(Reads().Rows(table, ids, rows)), refused);
  EXPECT_THAT(client_->Push(Update().Gradient(table, ids, rows)), refused);
  ids.pop_back();
  rows.pop_back();
  rows.front() = 1;
  ASSERT_OK(client_->Push(Update().Gradient(table, ids, rows)));
  ASSERT_OK(client_->Pull(Reads().Rows(table, ids, rows)));
  EXPECT_EQ(rows.back(), -1);
}

TEST_F(LimitsTest, BytesOfAMessage) {
  const MemoryAndTimeCap cap(1536);
  const auto channel = std::make_shared<rpc::Channel>(cluster_.shard_address(0));
  const auto send = [&](size_t bytes) {
    v1::PullRequest padding;  // The other method knows no field of this number.
    std::string& values = *padding.add_blocks()->mutable_values();
    values.resize(bytes);
    values.resize(bytes - (padding.ByteSizeLong() - bytes));
    EXPECT_EQ(padding.ByteSizeLong(), bytes);
    return rpc::CallUnary<v1::Empty>(channel, proto::methods::kCheckMemory, padding, Later());
  };
  EXPECT_OK(send(kMaxMessageBytes));
  EXPECT_THAT(send(kMaxMessageBytes + 1), StatusIs(StatusCode::kResourceExhausted, "larger than"));
}

TEST_F(LimitsTest, ClientsThatHoldAStream) {
  TestCluster cluster(Mode::kAsync, 1, 1, {.service = {.lease_lifetime = absl::Hours(1)}});
  const MemoryAndTimeCap cap(1024);
  const auto master = std::make_shared<rpc::Channel>(cluster.address());
  const auto lease = [&] {
    return rpc::CallUnary<v1::StreamLease>(master, proto::methods::kLeaseStream, v1::Empty(),
                                           Later());
  };
  for (size_t i = 0; i < master::ClusterServiceOptions().max_leased_streams; ++i)
    ASSERT_OK(lease());
  EXPECT_THAT(lease(), StatusIs(StatusCode::kResourceExhausted, "4096 clients"));
}

TEST(ShardLimitsTest, OpenStreams) {
  const MemoryAndTimeCap cap(256);
  ps::Shard shard(0, {Mode::kAsync, 1});
  for (StreamId id = 1; id <= ps::StreamTable::kMaxOpenStreams; ++id)
    ASSERT_OK(shard.streams().Open(id));
  const StreamId next = ps::StreamTable::kMaxOpenStreams + 1;
  EXPECT_THAT(shard.streams().Open(next),
              StatusIs(StatusCode::kResourceExhausted, "65536 streams"));
  ASSERT_OK(shard.streams().Close(1, {}));
  EXPECT_OK(shard.streams().Open(next));
}

TEST(ShardLimitsTest, Tensors) {
  if (kSanitized) GTEST_SKIP() << "it takes minutes";
  const MemoryAndTimeCap cap(2048);
  ps::Shard shard(0, {Mode::kAsync, 1});
  const auto declare = [&](size_t i) {
    return shard.tensors().Declare(TensorSpec::Table(absl::StrCat(i), 1, {}), 0);
  };
  for (size_t i = 0; i < ps::Catalog::kMaxTensors; ++i) ASSERT_OK(declare(i));
  EXPECT_THAT(declare(ps::Catalog::kMaxTensors),
              StatusIs(StatusCode::kResourceExhausted, "10000 tensors"));
  ASSERT_OK(shard.tensors().Drop("0", 1));
  EXPECT_OK(declare(ps::Catalog::kMaxTensors));
}

TEST(ShardLimitsTest, NamesOfDroppedTables) {
  const MemoryAndTimeCap cap(256);
  ps::Shard shard(0, {Mode::kAsync, 1});
  for (size_t i = 0; i < ps::Catalog::kMaxDroppedNames; ++i)
    ASSERT_OK(shard.tensors().Drop(absl::StrCat(i), 1));
  EXPECT_THAT(shard.tensors().Drop("more", 1),
              StatusIs(StatusCode::kResourceExhausted, "100000 names"));
  EXPECT_OK(shard.tensors().Drop("0", 2));
}

// All its blocks share one buffer, so it takes no such memory here.
TEST(ShardLimitsTest, BytesOfAPush) {
  const MemoryAndTimeCap cap(256);
  const Operation block = {.values = base::Bytes(std::string(size_t{16} << 20, '\0'))};
  std::vector<Operation> blocks(1023, block);
  EXPECT_OK(CheckPushSize(HeldBytes(blocks)));
  blocks.push_back(block);
  EXPECT_THAT(CheckPushSize(HeldBytes(blocks)), StatusIs(StatusCode::kInvalidArgument, "16 GiB"));
}

TEST(ServerLimitsTest, CallsAtOnce) {
  if (kSanitized) GTEST_SKIP() << "it takes minutes";
  const ResourceCap time(RLIMIT_CPU, (std::clock() / CLOCKS_PER_SEC) + 60);
  constexpr int kAllowed = 4000;
  std::atomic<int> held = 0;
  std::promise<void> release;
  const std::shared_future<void> released = release.get_future();
  const auto hold = [&](const v1::Empty& request, absl::Time) -> absl::StatusOr<v1::Empty> {
    ++held;
    released.wait();
    return request;
  };
  const auto server =
      rpc::Server::Start("127.0.0.1:0",
                         {rpc::UnaryMethod<v1::Empty>(proto::methods::kReopen, hold)})
          .value();
  const auto channel = std::make_shared<rpc::Channel>(server->address());
  v1::Empty reply;
  std::vector<rpc::Call> calls(
      kAllowed, rpc::UnaryCall(channel, proto::methods::kReopen, v1::Empty(), reply));
  std::jthread within([&] { rpc::RunCalls(calls, Later()); });
  EXPECT_TRUE(Eventually([&] { return held == kAllowed; }));

  // Some of these get the threads that are left.
  std::atomic<int> refused = 0;
  std::vector<std::jthread> past(100);
  for (std::jthread& caller : past) {
    caller = std::jthread([&] {
      const auto outcome =
          rpc::CallUnary<v1::Empty>(channel, proto::methods::kReopen, v1::Empty(), Later());
      if (absl::IsResourceExhausted(outcome.status())) ++refused;
    });
  }
  EXPECT_TRUE(Eventually([&] { return held + refused == kAllowed + 100; }));
  EXPECT_GT(refused, 0);
  release.set_value();
  within.join();
  EXPECT_TRUE(std::ranges::all_of(calls, [](const rpc::Call& call) { return call.status.ok(); }));
}

TEST(ShardLimitsTest, ShapeOfADenseTensor) {
  const auto check = [](std::vector<int64_t> shape) {
    return Validate(TensorSpec::Dense("d", std::move(shape), {}));
  };
  EXPECT_OK(check({kMaxDenseElements}));
  EXPECT_THAT(check({kMaxDenseElements + 1}), StatusIs(StatusCode::kInvalidArgument, "'d'"));
  EXPECT_OK(check(std::vector<int64_t>(kMaxRank, 1)));
  EXPECT_THAT(check(std::vector<int64_t>(kMaxRank + 1, 1)),
              StatusIs(StatusCode::kInvalidArgument, "16"));
}

TEST_F(LimitsTest, ChosenIdsOfGetModel) {
  if (kSanitized) GTEST_SKIP() << "it takes minutes";
  const MemoryAndTimeCap cap(2048);
  ASSERT_OK(Table("t", 1));
  const auto read = [&](size_t count) {
    const ModelPart part = {"t", std::vector<int64_t>(count)};
    return client_->GetModel({}, [](const ModelChunk&) { return absl::OkStatus(); }, {&part, 1});
  };
  EXPECT_OK(read(4'000'000));
  EXPECT_THAT(read(size_t{4} << 20),
              StatusIs(StatusCode::kInvalidArgument, "GetModel takes up to"));
}

}  // namespace
}  // namespace tensorkeep::client
