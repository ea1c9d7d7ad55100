#include <cmath>
#include <numeric>
#include <random>

#include "tests/ps/shard_fixture.h"
#include "tests/support/fragments.h"

namespace tensorkeep::ps {
namespace {

TEST_F(AsyncShardTest, ExactlyOnce) {
  for (int attempt = 0; attempt < 3; ++attempt) EXPECT_EQ(*Send(1, {Gradient({5}, {1})}), 1);
  EXPECT_EQ(*Send(2, {Gradient({5}, {10})}), 2);
  EXPECT_EQ(*Send(1, {Gradient({5}, {1})}), 2);
  EXPECT_THAT(Send(4, {Gradient({5}, {100})}),
              StatusIs(StatusCode::kFailedPrecondition, "send push 3"));
  EXPECT_THAT(Read({5}), ElementsAre(-11));
}

TEST_F(AsyncShardTest, OnlyAnOpenStreamIsAcknowledged) {
  EXPECT_THAT(shard_.pushes().Accept({StreamPosition{kStream + 1, 1}}, Later()),
              StatusIs(StatusCode::kFailedPrecondition, "unknown"));
  ASSERT_OK(Send(1, {}));
  const StreamMark mark = shard_.streams().Seal(kStream).value();
  EXPECT_THAT(Send(2, {}), StatusIs(StatusCode::kFailedPrecondition, "has ended"));
  ASSERT_OK(shard_.streams().Close(kStream, mark));
  EXPECT_THAT(Send(1, {}), StatusIs(StatusCode::kFailedPrecondition, "has ended"));
  EXPECT_EQ(Describe().version, 1);
}

TEST_F(AsyncShardTest, ClosedStreamsNeverReopen) {
  const std::vector<StreamId> closed = {12, 10, 11, 0, 14, ~StreamId{0}};
  for (const StreamId id : closed) ASSERT_OK(shard_.streams().Close(id, {}));
  for (const StreamId id : closed) EXPECT_FALSE(shard_.streams().Open(id).ok()) << id;
  for (const StreamId id : {1, 9, 13, 15}) EXPECT_OK(shard_.streams().Open(id));
}

TEST_F(AsyncShardTest, APushThatNeverArrivedCountsOnceAsEmpty) {
  EXPECT_THAT(shard_.streams().Close(kStream, {2}),
              StatusIs(StatusCode::kFailedPrecondition, "has 0"));
  for (int attempt = 0; attempt < 2; ++attempt)
    ASSERT_OK(shard_.streams().Close(kStream, {1, {"t"}}));
  EXPECT_EQ(Describe().version, 1);
  EXPECT_EQ(Describe("t").tensors[0].steps, 1);
  EXPECT_EQ(Describe("d").tensors[0].steps, 0);
}

TEST_F(AsyncShardTest, ABadPushIsRefusedWhole) {
  Operation ragged = Gradient({}, {});
  ragged.ids = base::Bytes("123");
  Operation bad_rate = Gradient({1}, {1});
  bad_rate.learning_rate = NAN;
  const std::vector<std::pair<Operation, std::string>> cases = {
      {Gradient({1, 2}, {1}), "'t' of shape [1] has 4 bytes of values, but its 2 ids need 8"},
      {Gradient({0}, {1, 2, 3}, "d"), "'d' of shape [2] has 12 bytes"},
      {Gradient({1}, {NAN}), "'t' has a NaN"},
      {Assign({0}, {1, -INFINITY}, "d"), "'d' has a NaN or an infinity"},
      {Gradient({1, 1}, {3e38F, 3e38F}), "'t' has a NaN or an infinity"},
      {Gradient({-1}, {1, 2}, "d"), "slices 0 to 0, not -1"},
      {Op(OperationKind::kDelete, "d", {0}), "no rows to delete"},
      {Gradient({1}, {1}, "nameless"), "no tensor is named 'nameless'"},
      {ragged, "not a multiple of 8"},
      {bad_rate, "learning rate"},
      {InBags(Gradient({1, 2}, {1}), {3}), "add up to its 2 ids"},
      {InBags(Gradient({1}, {1, 1}), {~0U, 2}), "add up to its 1 ids"},
      {InBags(Gradient({1, 2}, {1, 1}), {2}), "has 8 bytes of values"},
      {InBags(Gradient({1}, {1, NAN}), {1, 0}), "'t' has a NaN"},
      {InBags(Gradient({1, 1}, {3e38F}), {2}), "'t' has a NaN or an infinity"},
      {InBags(Gradient({0}, {1, 2}, "d"), {1}), "must be a table's"},
      {InBags(Assign({1}, {1}), {1}), "only a gradient"},
      {InBfloat16(Gradient({1, 2}, {1}), 1), "has 2 bytes of values, but its 2 ids need 4"},
      {InBfloat16(Gradient({1}, {4}), 1e38F), "'t' has a NaN or an infinity"},
  };
  for (const auto& [bad, message] : cases) {
    const auto result = Send(1, {Gradient({9}, {1}), bad});
    EXPECT_THAT(std::string(result.status().message()), testing::HasSubstr(message));
  }
  EXPECT_FALSE(shard_.pushes().Accept({StepSlot{}}, Later()).ok());
  EXPECT_EQ(Describe().version, 0);
  EXPECT_EQ(Describe().tensors[0].blocks, 0);
  EXPECT_EQ(*Send(1, {}), 1);
}

TEST_F(AsyncShardTest, RepeatedIdsAreSummedAndSteppedOnce) {
  ASSERT_OK(shard_.tensors().Declare(
      TensorSpec::Table("ada", 1, DefaultOptimizer(OptimizerKind::kAdagrad, 1)), 0));
  ASSERT_OK(Send(1, {Gradient({4, 4, 8}, {3, -1, 1}, "ada"), Gradient({8}, {-5}, "ada")}));
  EXPECT_THAT(Read({4, 8}, {}, "ada"), ElementsAre(-1, 1));  // Adagrad's first step is a sign.
  EXPECT_EQ(Describe("ada").tensors[0].steps, 1);
}

TEST_F(AsyncShardTest, BagsAndPrecisionsMixInOneGradient) {
  ASSERT_OK(Send(1, {Gradient({1}, {1}), InBags(Gradient({1, 2, 2, 3}, {10, 7, 100}), {3, 0, 1}),
                     InBfloat16(Gradient({3, 4}, {1, 2}), 1000)}));
  EXPECT_THAT(Read({1, 2, 3, 4}), ElementsAre(-11, -20, -1100, -2000));
  ReadBlocks pooled{
      .tensor = "t", .ids = base::Bytes::Own(Ids{1, 2, 1, 4}), .bag_sizes = {3, 0, 1}};
  EXPECT_THAT(Pull(pooled, {}).value().blocks[0].values.ToVector<float>(),
              ElementsAre(-42, 0, -2000));
  pooled.bag_sizes = {5};
  EXPECT_THAT(Pull(pooled, {}), StatusIs(StatusCode::kInvalidArgument, "add up to its 4 ids"));
}

TEST_F(AsyncShardTest, AFewBytesOfBagsCannotCostGigabytes) {
  ASSERT_OK(shard_.tensors().Declare(TensorSpec::Table("wide", 1024, kSubtract), 0));
  const Operation block = InBags(Gradient(Ids(8192), Floats(1024), "wide"), {8192});
  EXPECT_THAT(Send(1, std::vector(9, block)), StatusIs(StatusCode::kInvalidArgument, "256 MiB"));
}

TEST_F(AsyncShardTest, ADeletedRowLosesItsStateAndAnAssignedOneKeepsIt) {
  OptimizerSpec momentum = DefaultOptimizer(OptimizerKind::kMomentum, 1);
  momentum.momentum = 0.5;
  ASSERT_OK(shard_.tensors().Declare(
      TensorSpec::Table("m", 1, momentum, InitializerSpec::Constant(9)), 0));
  ASSERT_OK(Send(1, {Gradient({1, 2}, {4, 4}, "m")}));
  ASSERT_OK(Send(2, {Op(OperationKind::kDelete, "m", {1}), Assign({2}, {0}, "m")}));
  ASSERT_OK(Send(3, {Gradient({1, 2}, {0, 0}, "m")}));
  EXPECT_THAT(Read({1, 2}, {}, "m"), ElementsAre(9, -2));
}

TEST_F(AsyncShardTest, APushIsRightWhateverHappenedSinceItsPull) {
  ASSERT_OK(Send(1, {Assign({1}, {10})}));
  EXPECT_THAT(Read({1, 2}), ElementsAre(10, 0));
  ASSERT_OK(Send(2, {Assign({2}, {20})}));
  ASSERT_OK(Send(3, {Gradient({1, 2}, {1, 1})}));
  EXPECT_THAT(Read({1, 2}), ElementsAre(9, 19));
  ASSERT_OK(Send(4, {Delete({1}), Assign({3}, {30})}));  // Id 3 gets id 1's row.
  ASSERT_OK(Send(5, {Gradient({1, 2}, {1, 1})}));
  EXPECT_THAT(Read({1, 2, 3}), ElementsAre(-1, 18, 30));
}

TEST_F(AsyncShardTest, APushMaySetItsLearningRateAndIsNotModulatedByDefault) {
  Operation gradient = Gradient({1}, {8});
  gradient.learning_rate = 0.25;
  for (int64_t sequence = 1; sequence <= 3; ++sequence) ASSERT_OK(Send(sequence, {gradient}, 0));
  EXPECT_THAT(Read({1}), ElementsAre(-6));
}

struct ModulatedShardTest : AsyncShardTest {
  ModulatedShardTest() : AsyncShardTest(true) {}
};

TEST_F(ModulatedShardTest, TheRateIsDividedByTheStaleness) {
  for (int64_t id = 0; id < 5; ++id) ASSERT_OK(Send(id + 1, {Gradient({id}, {12})}, 0));
  EXPECT_THAT(Read({0, 1, 2, 3, 4}), ElementsAre(-12, -12, -6, -4, -3));
}

TEST_F(AsyncShardTest, AgreesWithAPlainMap) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    std::mt19937_64 random(seed);
    Ids universe(seed % 20 == 0 ? 6000 : 40);
    std::iota(universe.begin(), universe.end(), -20);
    const std::string name = absl::StrCat("table", seed);
    ASSERT_OK(shard_.tensors().Declare(TensorSpec::Table(name, 1, kSubtract), 0));
    std::map<int64_t, float> expected;
    for (int64_t round = 0; round < 10; ++round) {
      // In the order in which they take effect: the gradients first.
      std::vector<Operation> operations;
      for (int i = 0; i < 4; ++i) {
        const auto kind = static_cast<OperationKind>(i < 2 ? 0 : 1 + (random() % 2));
        Ids ids(random() % universe.size());
        Floats values;
        for (int64_t& id : ids) {
          id = universe[random() % universe.size()];
          if (kind == OperationKind::kDelete) {
            expected.erase(id);
            continue;
          }
          const float value = values.emplace_back(random() % 100);
          expected[id] = kind == OperationKind::kAssign ? value : expected[id] - value;
        }
        Operation& operation = operations.emplace_back(Op(kind, name, ids, values));
        operation.values = Fragmented(operation.values, random, 300);
      }
      ASSERT_OK(Send(Describe().version + 1, operations));
      ASSERT_EQ(Describe(name).tensors[0].blocks, expected.size());
      Floats weights;
      for (const int64_t id : universe) weights.push_back(expected.contains(id) ? expected[id] : 0);
      ASSERT_EQ(Read(universe, {}, name), weights);
    }
  }
}

TEST(Shard, RefusesAnotherShardsRows) {
  Shard shard(1 - ShardOfId(42, 2), {.shard_count = 2});
  ASSERT_OK(shard.tensors().Declare(TensorSpec::Table("t", 1, kSubtract), 0));
  EXPECT_THAT(shard.pushes().Accept({StepSlot{}, std::nullopt, {Gradient({42}, {1})}}, Later()),
              StatusIs(StatusCode::kInvalidArgument, "id 42 of 't' is on shard"));
}

}  // namespace
}  // namespace tensorkeep::ps
