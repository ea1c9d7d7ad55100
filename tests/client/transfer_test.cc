// 16-bit transfer, and pooling on the shards.
#include <cmath>
#include <limits>
#include <random>

#include "client/routing/bag_route.h"
#include "tensorkeep/client.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::client {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

struct BagBatch {
  // Sizes from 0 to twice the mean, over few enough ids that some repeat.
  BagBatch(size_t bag_count, size_t mean_size, size_t row_width, Bags::Pooling how)
      : width(row_width), pooling(how), gradients(bag_count * width) {
    std::mt19937_64 random(bag_count);
    for (size_t bag = 0; bag < bag_count; ++bag) {
      offsets.push_back(std::ssize(ids));
      for (size_t i = random() % ((2 * mean_size) + 1); i > 0; --i) {
        ids.push_back(static_cast<int64_t>(random() % (2 * bag_count * mean_size)) - 7);
      }
    }
    for (float& value : gradients) value = std::normal_distribution<float>()(random);
  }

  Bags bags() const { return {ids, offsets, pooling}; }

  // Calls visit(place in the ids' rows, place in the bags' rows, factor) for each id and column.
  template <class Visit>
  void ForEachValue(const Visit& visit) const {
    for (size_t bag = 0; bag < offsets.size(); ++bag) {
      const int64_t end = bag + 1 < offsets.size() ? offsets[bag + 1] : std::ssize(ids);
      const float factor =
          pooling == Bags::Pooling::kMean ? 1 / static_cast<float>(end - offsets[bag]) : 1;
      for (int64_t i = offsets[bag]; i < end; ++i) {
        for (size_t k = 0; k < width; ++k) visit((i * width) + k, (bag * width) + k, factor);
      }
    }
  }

  size_t width;
  Bags::Pooling pooling;
  std::vector<int64_t> ids;
  std::vector<int64_t> offsets;
  std::vector<float> gradients;
};

Tensor DeclareNormal(Client& client, const std::string& name, size_t width) {
  return client
      .Declare(TensorSpec::Table(name, static_cast<int64_t>(width), {.learning_rate = 1},
                                 InitializerSpec::Normal(0, 1)))
      .value();
}

std::vector<float> RowsOf(Client& client, const Tensor& table, std::span<const int64_t> ids,
                          Precision transfer = Precision::kFloat32) {
  std::vector<float> rows(ids.size() * table.spec().elements());
  EXPECT_OK(client.Pull(Reads().Rows(table, ids, rows).Transfer(transfer)));
  return rows;
}

TEST(PoolingTest, ShardsPoolOnlyWhereThatMovesFewerBytes) {
  const auto pays = [](const std::vector<int64_t>& ids, const std::vector<uint32_t>& sizes,
                       size_t distinct, size_t width = 16) {
    return BagRoute(ids, sizes, 1, width).Pays(distinct, Precision::kFloat32, Precision::kFloat32);
  };
  EXPECT_TRUE(pays({1, 2, 3, 4}, {2, 2}, 4));
  EXPECT_FALSE(pays({1, 2, 3, 4}, {1, 1, 1, 1}, 4));
  EXPECT_FALSE(pays({1, 2, 1, 2}, {2, 2}, 2));
  EXPECT_FALSE(pays({}, {0, 0}, 0));
  EXPECT_FALSE(pays(std::vector<int64_t>(16), {16}, 16, kMaxRowWidth)) << "no message holds it";
}

TEST(PoolingTest, EqualsPoolingPulledRowsAndPushingEachIdsGradient) {
  using enum Bags::Pooling;
  for (const int32_t shards : {1, 3}) {
    const TestCluster cluster(Mode::kAsync, shards);
    const auto client = cluster.Connect();
    // The second is not worth pooling on the shards, and the last takes several messages.
    for (const BagBatch& batch : {BagBatch(40, 20, 5, kSum), BagBatch(41, 1, 1, kMean),
                                  BagBatch(0, 1, 2, kSum), BagBatch(30, 40, 1024, kMean)}) {
      const Tensor table = DeclareNormal(*client, absl::StrCat(batch.width), batch.width);
      std::vector<float> rows = RowsOf(*client, table, batch.ids);
      std::vector<float> expected(batch.gradients.size());
      std::vector<float> undo(rows.size());
      batch.ForEachValue([&](size_t of_id, size_t of_bag, float factor) {
        expected[of_bag] += factor * rows[of_id];
        undo[of_id] = -factor * batch.gradients[of_bag];
      });
      std::vector<float> pooled(expected.size(), NAN);
      ASSERT_OK(client->Pull(Reads().Pooled(table, batch.bags(), pooled)));
      EXPECT_THAT(pooled, Pointwise(FloatNear(1e-4), expected));

      ASSERT_OK(client->Push(Update().PooledGradient(table, batch.bags(), batch.gradients)));
      ASSERT_OK(client->Push(Update().Gradient(table, batch.ids, undo)));
      const std::vector<float> after = RowsOf(*client, table, batch.ids);
      EXPECT_TRUE(
          std::ranges::equal(after, rows, [](float a, float b) { return std::abs(a - b) < 1e-4; }));
    }
  }
}

TEST(PoolingTest, SyncBitsDoNotDependOnTheShardCount) {
  const BagBatch batch(50, 4, 8, Bags::Pooling::kMean);  // Pays on 1 shard, and not on 9.
  for (const Precision transfer : {Precision::kFloat32, Precision::kFloat16}) {
    std::vector<std::string> digests;
    for (const int32_t shards : {1, 2, 9}) {
      const TestCluster cluster(Mode::kSync, shards);
      const auto client = cluster.Connect();
      const Tensor table = DeclareNormal(*client, "t", batch.width);
      std::vector<float> pooled(batch.gradients.size());
      for (Version step = 0; step < 3; ++step) {
        ASSERT_OK(client->Pull(Reads().Pooled(table, batch.bags(), pooled).Transfer(transfer)));
        ASSERT_OK(
            client->Push(Update().PooledGradient(table, batch.bags(), pooled).Transfer(transfer),
                         StepSlot{step, 0, 1, 1}));
      }
      digests.push_back(client->ModelDigest().value());
    }
    EXPECT_THAT(digests, testing::Each(digests.front())) << PrecisionName(transfer);
  }
}

TEST(PoolingTest, ACheckpointPoolsLikeTheLiveTable) {
  const ScratchDir job;
  const TestCluster cluster(Mode::kAsync, 2, 1, {job.path()});
  const auto client = cluster.Connect();
  const BagBatch batch(200, 20, 4, Bags::Pooling::kMean);
  const Tensor table = DeclareNormal(*client, "t", batch.width);
  ASSERT_OK(client->Push(Update().PooledGradient(table, batch.bags(), batch.gradients)));
  std::vector<float> live(batch.gradients.size());
  ASSERT_OK(client->Pull(Reads().Pooled(table, batch.bags(), live)));
  ASSERT_OK_AND_ASSIGN(const Version version, client->Checkpoint());
  ASSERT_OK(client->Push(Update().PooledGradient(table, batch.bags(), batch.gradients)));
  std::vector<float> saved(live.size());
  ASSERT_OK(client->Pull(Reads().Pooled(table, batch.bags(), saved), ReadAt::Fixed(version)));
  EXPECT_EQ(saved, live);
}

TEST(PoolingTest, BadOffsetsAndSumsThatOverflowAreRefusedBeforeSending) {
  const TestCluster cluster(Mode::kAsync, 1);
  const auto client = cluster.Connect();
  const Tensor table = DeclareNormal(*client, "t", 4);
  const std::vector<int64_t> ids = {1, 2, 3, 4, 5, 6, 7, 1};
  const auto refused = StatusIs(absl::StatusCode::kInvalidArgument, "offsets");
  for (const std::vector<int64_t>& offsets :
       std::vector<std::vector<int64_t>>{{}, {1}, {-1, 2}, {0, 9}, {0, 3, 2}}) {
    std::vector<float> rows(4 * offsets.size());
    EXPECT_THAT(client->Pull(Reads().Pooled(table, {ids, offsets}, rows)), refused);
    EXPECT_THAT(client->Push(Update().PooledGradient(table, {ids, offsets}, rows)), refused);
  }
  const std::vector<int64_t> one_bag = {0};
  for (const float value : {3e38F, NAN}) {
    EXPECT_THAT(client->Push(Update().PooledGradient(table, {ids, one_bag}, std::vector(4, value))),
                StatusIs(absl::StatusCode::kInvalidArgument, "NaN or an infinity"));
  }
  EXPECT_EQ(client->LowestVersion().value(), 0);
}

TEST(TransferTest, RoundsRowsAndGradientsButNotAssignmentsOrDensePulls) {
  const TestCluster cluster(Mode::kAsync, 2);
  const auto client = cluster.Connect();
  const std::vector<int64_t> ids = {5, -5, 6};
  const std::vector<float> exact = {1 + 0x1p-9F + 0x1p-20F, -3, 0x1p-10F};
  for (const auto& [transfer, first] :
       {std::pair(Precision::kBfloat16, 1.0F), std::pair(Precision::kFloat16, 1 + 0x1p-9F)}) {
    const std::string name = PrecisionName(transfer);
    const Tensor table = client->Declare(TensorSpec::Table(name, 1, {.learning_rate = 1})).value();
    DenseCopy dense(
        client->Declare(TensorSpec::Dense("d" + name, {3}, {.learning_rate = 1}), exact).value());
    ASSERT_OK(client->Push(Update().Assign(table, ids, exact).Transfer(transfer)));
    EXPECT_EQ(RowsOf(*client, table, ids), exact);
    EXPECT_EQ(RowsOf(*client, table, ids, transfer), std::vector({first, -3.0F, 0x1p-10F}));

    ASSERT_OK(client->Push(
        Update().Gradient(table, ids, exact).Gradient(dense.tensor(), exact).Transfer(transfer)));
    ASSERT_OK(client->Pull(Reads().Dense(dense).Transfer(transfer)));
    const std::vector<float> left = {exact[0] - first, 0, 0};
    EXPECT_EQ(RowsOf(*client, table, ids), left);
    EXPECT_THAT(dense.values(), testing::ElementsAreArray(left));
  }
}

TEST(TransferTest, ASumOfFloat16RowsIsNotClamped) {
  const TestCluster cluster(Mode::kAsync, 1);
  const auto client = cluster.Connect();
  const Tensor table = client
                           ->Declare(TensorSpec::Table("t", 8, {.learning_rate = 1},
                                                       InitializerSpec::Constant(32768)))
                           .value();
  const std::vector<int64_t> ids = {1, 2, 3, 4, 5, 6, 7, 8};
  const std::vector<int64_t> one_bag = {0};
  std::vector<float> sum(8);
  ASSERT_OK(client->Pull(Reads().Pooled(table, {ids, one_bag}, sum).Transfer(Precision::kFloat16)));
  EXPECT_THAT(sum, testing::Each(8 * 32768));
}

TEST(TransferTest, Float16GradientsNeitherVanishNorOverflow) {
  const TestCluster cluster(Mode::kAsync, 1);
  const auto client = cluster.Connect();
  const Tensor table = client->Declare(TensorSpec::Table("t", 1, {.learning_rate = 1})).value();
  std::vector<int64_t> id = {0};
  for (const float gradient : {1e-30F, 1e-9F, 1e9F, std::numeric_limits<float>::max()}) {
    ++id[0];
    ASSERT_OK(
        client->Push(Update().Gradient(table, id, {&gradient, 1}).Transfer(Precision::kFloat16)));
    EXPECT_NEAR(RowsOf(*client, table, id)[0] / gradient, -1, 1e-3);
  }
}

}  // namespace
}  // namespace tensorkeep::client
