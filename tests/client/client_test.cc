#include "tensorkeep/client.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "core/placement.h"
#include "tests/support/status_matchers.h"
#include "tests/support/test_cluster.h"

namespace tensorkeep::client {
namespace {

using absl::StatusCode;
using ::testing::Each;
using ::testing::ElementsAre;
using Floats = std::vector<float>;
using Ids = std::vector<int64_t>;

constexpr OptimizerSpec kSubtract = {.learning_rate = 1};
constexpr int64_t kSeveralSlices = (3 * kMaxSliceElements) + 5;

Ids Range(size_t count, int64_t first = 0) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

Floats PullRows(Client& client, const Tensor& table, const Ids& ids, ReadAt at = {}) {
  Floats rows(ids.size() * table.spec().elements(), NAN);
  EXPECT_OK(client.Pull(Reads().Rows(table, ids, rows), at));
  return rows;
}

Floats PullDense(Client& client, const Tensor& tensor) {
  DenseCopy copy(tensor);
  EXPECT_OK(client.Pull(Reads().Dense(copy)));
  return {copy.values().begin(), copy.values().end()};
}

class OnShards : public testing::TestWithParam<int32_t> {
 protected:
  TestCluster cluster_{Mode::kAsync, GetParam()};
  std::unique_ptr<Client> client_ = cluster_.Connect();
  Tensor table_ = client_->Declare(TensorSpec::Table("t", 1, kSubtract)).value();
};
INSTANTIATE_TEST_SUITE_P(Client, OnShards, testing::Values(1, 2, 5));

TEST_P(OnShards, ExtremeIdsBehaveLikeAnyId) {
  const Ids ids = {0, -1, std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
  ASSERT_OK(client_->Push(Update().Gradient(table_, ids, Floats{1, 2, 3, 4})));
  EXPECT_THAT(PullRows(*client_, table_, ids), ElementsAre(-1, -2, -3, -4));
  std::set<int64_t> scanned;
  ASSERT_OK(client_->ScanRows(table_, [&](auto page, auto /*rows*/) {
    scanned.insert(page.begin(), page.end());
    return absl::OkStatus();
  }));
  EXPECT_EQ(scanned, std::set(ids.begin(), ids.end()));
  ASSERT_OK(client_->Push(Update().Delete(table_, ids)));
  EXPECT_EQ(*client_->CountRows(table_), 0);
}

TEST_P(OnShards, APresetComesBeforeTheStepAndAnAssignmentAfterIt) {
  const Ids ids = {1, 2, 3};
  ASSERT_OK(client_->Push(Update()
                              .Assign(table_, Ids{3}, Floats{7})
                              .Gradient(table_, ids, Floats{1, 1, 1})
                              .Preset(table_, Ids{2, 3}, Floats{10, 10})));
  EXPECT_THAT(PullRows(*client_, table_, ids), ElementsAre(-1, 9, 7));
}

TEST_P(OnShards, AnInternalTensorIsNoPartOfTheDigest) {
  const std::string before = *client_->ModelDigest();
  const Tensor own = client_->Declare(TensorSpec::Table("tensorkeep:own", 1, kSubtract)).value();
  ASSERT_OK(client_->Push(Update().Assign(own, Ids{1}, Floats{1})));
  EXPECT_EQ(*client_->ModelDigest(), before);
  EXPECT_EQ(client_->Tensors()->size(), 2);
}

TEST_P(OnShards, ANewRowHasOneFirstValueAndReadsCreateNothing) {
  const TensorSpec spec = TensorSpec::Table("r", 3, kSubtract, InitializerSpec::Normal(0, 1));
  ASSERT_OK_AND_ASSIGN(const Tensor table, client_->Declare(spec));
  const Ids ids = Range(50);
  const Floats first = PullRows(*client_, table, ids);
  EXPECT_EQ(*client_->CountRows(table), 0);
  ASSERT_OK(client_->Push(Update().Gradient(table, ids, Floats(150, 0))));
  EXPECT_EQ(*client_->CountRows(table), 50);
  EXPECT_EQ(PullRows(*client_, table, ids), first);

  for (const uint64_t seed : {1, 2}) {
    const TestCluster other(Mode::kSync, 3, seed);
    const auto client = other.Connect();
    EXPECT_EQ(PullRows(*client, *client->Declare(spec), ids) == first, seed == 1);
  }
}

TEST_P(OnShards, RepeatedIdsAndSharedTablesAreMerged) {
  ASSERT_OK(client_->Push(Update()
                              .Assign(table_, Ids{7, 7}, Floats{5, 6})
                              .Gradient(table_, Ids{1, 2, 1, 7}, Floats{1, 2, 4, 9})
                              .Gradient(table_, Ids{2, 3}, Floats{8, 16})
                              .LearningRate(table_, 2)));
  EXPECT_THAT(PullRows(*client_, table_, {3, 1, 3, 7, 2, 1}),
              ElementsAre(-32, -10, -32, 6, -20, -10));
}

TEST_P(OnShards, LargeCallsWithRepeatsInManyTablesAreExactAndCheckedWhole) {
  constexpr size_t kWidth = 16;
  constexpr size_t kCount = 6000;
  std::mt19937_64 random(1);
  std::deque<Ids> ids;
  std::deque<Floats> values;
  std::vector<Tensor> tables;
  Update update;
  Reads reads;
  for (const uint64_t range : {3, 2000, 100'000, 1 << 30}) {
    tables.push_back(
        client_->Declare(TensorSpec::Table(absl::StrCat("t", range), kWidth, kSubtract)).value());
    std::ranges::generate(ids.emplace_back(kCount), [&] { return random() % range; });
    update.Gradient(tables.back(), ids.back(), values.emplace_back(kCount * kWidth, -1));
    reads.Rows(tables.back(), ids.back(), values.back());
  }
  for (Floats& gradients : values) {
    gradients.back() = NAN;
    EXPECT_THAT(client_->Push(update), StatusIs(StatusCode::kInvalidArgument, "NaN"));
    gradients.back() = -1;
  }
  ASSERT_OK(client_->Push(update));
  ASSERT_OK(client_->Pull(reads));
  for (size_t t = 0; t < tables.size(); ++t) {
    std::map<int64_t, float> counts;
    for (const int64_t id : ids[t]) ++counts[id];
    Floats expected;
    for (const int64_t id : ids[t]) expected.insert(expected.end(), kWidth, counts[id]);
    EXPECT_TRUE(values[t] == expected) << "table " << t;
  }
}

TEST_P(OnShards, EmptyPushesAndIdleShardsStillAdvanceTheVersion) {
  EXPECT_EQ(*client_->Push(Update()), 1);
  EXPECT_EQ(*client_->Push(Update().Gradient(table_, Ids{}, Floats{})), 2);
  EXPECT_EQ(*client_->Push(Update().Gradient(table_, Ids{1}, Floats{1})), 3);
  EXPECT_EQ(*client_->Pull(Reads().Rows(table_, {}, {}), ReadAt::Minimum(3)), 3);
}

TEST_P(OnShards, ManyTensorsLargerThanAMessageMakeTheRoundTrip) {
  ASSERT_OK_AND_ASSIGN(const Tensor wide,
                       client_->Declare(TensorSpec::Table("w", 4099, kSubtract)));
  ASSERT_OK_AND_ASSIGN(const Tensor dense,
                       client_->Declare(TensorSpec::Dense("d", {3, kSeveralSlices}, kSubtract)));
  const Ids ids = Range(400, -200);
  Floats rows(ids.size() * 4099);
  std::iota(rows.begin(), rows.end(), 0.0F);
  const auto values = std::span(rows).first(3 * kSeveralSlices);
  ASSERT_OK(client_->Push(Update().Assign(wide, ids, rows).Assign(dense, values)));

  Floats pulled(rows.size());
  DenseCopy copy(dense);
  ASSERT_OK(client_->Pull(Reads().Rows(wide, ids, pulled).Dense(copy)));
  EXPECT_TRUE(pulled == rows);
  EXPECT_TRUE(std::ranges::equal(copy.values(), values));

  size_t visited = 0;
  ASSERT_OK(client_->ScanRows(wide, [&](auto page, auto weights) {
    for (size_t i = 0; i < page.size(); ++i) EXPECT_EQ(weights[i * 4099], (page[i] + 200) * 4099);
    visited += page.size();
    return absl::OkStatus();
  }));
  EXPECT_EQ(visited, ids.size());
}

TEST_P(OnShards, ABadPushIsRefusedWholeBeforeSending) {
  ASSERT_OK_AND_ASSIGN(const Tensor dense,
                       client_->Declare(TensorSpec::Dense("d", {2, 3}, kSubtract)));
  const Ids ids = Range(20);
  const Floats ones(20, 1);
  const auto expect_refused = [&](Update update, const char* message) {
    EXPECT_THAT(client_->Push(update.Gradient(table_, ids, ones)),
                StatusIs(StatusCode::kInvalidArgument, message));
  };
  expect_refused(Update().Gradient(dense, Floats(5)), "'d' has shape [5], but needs [2, 3]");
  expect_refused(Update().Assign(table_, ids, Floats(3)), "'t' has shape [3], but needs [20, 1]");
  expect_refused(Update().Gradient(table_, Ids{3}, Floats{NAN}), "'t' has a NaN");
  expect_refused(Update().Assign(table_, Ids{3, 3}, Floats{NAN, 1}), "'t' has a NaN");
  expect_refused(Update().Gradient(dense, Floats(6, INFINITY)), "'d' has a NaN or an infinity");
  expect_refused(Update().Gradient(table_, Ids{3, 3}, Floats(2, 3e38F)), "an infinity");
  expect_refused(Update().Gradient(table_, Floats(1)), "needs ids");
  expect_refused(Update().Delete(dense, ids), "it is dense");
  expect_refused(Update().LearningRate(table_, -1), "learning rate");
  expect_refused(Update().Delete(*cluster_.Connect()->Declare(table_.spec()), ids), "another");
  EXPECT_THAT(client_->Push(Update(), StepSlot{}), StatusIs(StatusCode::kInvalidArgument, "async"));
  EXPECT_EQ(*client_->CountRows(table_), 0);
  EXPECT_EQ(*client_->Push(Update()), 1);
}

TEST_P(OnShards, TheSameSpecIsANoOpAndAnotherShowsTheDifference) {
  ASSERT_OK(client_->Push(Update().Gradient(table_, Ids{1}, Floats{1})));
  ASSERT_OK(client_->Declare(table_.spec()));
  EXPECT_THAT(client_->Declare(TensorSpec::Table("t", 8, kSubtract)),
              StatusIs(StatusCode::kAlreadyExists, "shape is [1], not [8]"));
  EXPECT_THAT(PullRows(*client_, table_, {1}), ElementsAre(-1));
}

TEST_P(OnShards, OneOfRivalDeclarationsWinsOnEveryShard) {
  for (int round = 0; round < 5; ++round) {
    const auto spec = TensorSpec::Dense(absl::StrCat("d", round), {kSeveralSlices}, kSubtract);
    {
      std::vector<std::jthread> rivals;
      for (const float value : {1.0F, 2.0F, 3.0F}) {
        rivals.emplace_back(
            [&, value] { EXPECT_OK(client_->Declare(spec, Floats(kSeveralSlices, value))); });
      }
    }
    const Floats won = PullDense(*client_, *client_->Declare(spec, Floats(kSeveralSlices, 9)));
    EXPECT_THAT(won[0], testing::AnyOf(1, 2, 3));
    EXPECT_EQ(std::ranges::count(won, won[0]), kSeveralSlices);
  }
}

TEST_P(OnShards, ADenseCopyIsWrittenOnlyWhenItChanged) {
  ASSERT_OK_AND_ASSIGN(const Tensor dense,
                       client_->Declare(TensorSpec::Dense("d", {2}, kSubtract), Floats{1, 2}));
  DenseCopy copy(dense);
  ASSERT_OK(client_->Pull(Reads().Dense(copy)));
  const_cast<float&>(copy.values()[0]) = 99;  // Any transfer would overwrite this.
  ASSERT_OK(client_->Push(Update().Gradient(table_, Ids{1}, Floats{1})));
  ASSERT_OK(client_->Pull(Reads().Dense(copy)));
  EXPECT_EQ(copy.values()[0], 99);
  ASSERT_OK(client_->Push(Update().Gradient(dense, Floats{1, 1}).Gradient(dense, Floats{2, 2})));
  ASSERT_OK(client_->Pull(Reads().Dense(copy)));
  EXPECT_THAT(Floats(copy.values().begin(), copy.values().end()), ElementsAre(-2, -1));
}

TEST_P(OnShards, AsynchronousCallsKeepTheirOrder) {
  const Ids ids = Range(10);
  Floats pulled(10);
  auto pull = client_->PullAsync(Reads().Rows(table_, ids, pulled), ReadAt::Minimum(20));
  std::vector<std::future<absl::StatusOr<Version>>> pushes;
  for (int i = 1; i <= 20; ++i) {
    pushes.push_back(client_->PushAsync(Update().Assign(table_, ids, Floats(10, i))));
  }
  for (int i = 0; i < 20; ++i) EXPECT_EQ(*pushes[i].get(), i + 1);
  EXPECT_EQ(*pull.get(), 20);
  EXPECT_THAT(pulled, Each(20));
  EXPECT_THAT(client_->PushAsync(Update().Gradient(table_, ids, Floats(1))).get(),
              StatusIs(StatusCode::kInvalidArgument, "shape"));
}

TEST_P(OnShards, ConcurrentClientsLoseNothingAndNeverReadATornRow) {
  constexpr int kClients = 4;
  constexpr int kPushes = 15;
  constexpr size_t kWidth = 40;
  const TensorSpec spec = TensorSpec::Table("shared", kWidth, kSubtract);
  const Ids ids = Range(5000);
  const auto work = [&] {
    const auto client = cluster_.Connect();
    const Tensor table = client->Declare(spec).value();
    const Floats ones(ids.size() * kWidth, 1);
    for (int i = 0; i < kPushes; ++i) {
      ASSERT_OK(client->Push(Update().Gradient(table, ids, ones)));
      const Floats rows = PullRows(*client, table, ids);
      for (size_t at = 0; at < rows.size(); at += kWidth)
        ASSERT_EQ(rows[at], rows[at + kWidth - 1]);
    }
    EXPECT_OK(client->Close());
  };
  {
    std::vector<std::jthread> clients(kClients);
    for (std::jthread& client : clients) client = std::jthread(work);
  }
  const Floats rows = PullRows(*client_, *client_->Declare(spec), ids);
  EXPECT_EQ(std::ranges::count(rows, -kClients * kPushes), std::ssize(rows));
  EXPECT_EQ(*client_->Pull(Reads()), kClients * kPushes);
}

// Steps of three slots, each from a thread of its own, with gradients that depend on the pull.
std::string DigestAfterTraining(OptimizerKind kind, int32_t shard_count) {
  constexpr Version kSteps = 4;
  const TestCluster cluster(Mode::kSync, shard_count);
  const auto client = cluster.Connect();
  const OptimizerSpec optimizer = DefaultOptimizer(kind, 0.1);
  const InitializerSpec normal = InitializerSpec::Normal(0, 1);
  const Tensor table = *client->Declare(TensorSpec::Table("t", 5, optimizer, normal));
  const Tensor dense = *client->Declare(TensorSpec::Dense("d", {700, 100}, optimizer, normal));
  const auto work = [&](int32_t slot) {
    std::mt19937_64 random(slot);
    DenseCopy copy(dense);
    for (Version step = 0; step < kSteps; ++step) {
      Ids ids(1 + (random() % 12));
      for (int64_t& id : ids) id = static_cast<int64_t>(random() % 10);
      Floats rows(ids.size() * 5);
      ASSERT_OK(client->Pull(Reads().Rows(table, ids, rows).Dense(copy), ReadAt::Fixed(step)));
      ASSERT_OK(client->Push(Update().Gradient(table, ids, rows).Gradient(dense, copy.values()),
                             StepSlot{step, slot, 3, slot + 1}));
    }
  };
  {
    const std::jthread first(work, 0);
    const std::jthread second(work, 1);
    work(2);
  }
  return client->ModelDigest(ReadAt::Fixed(kSteps)).value();
}

TEST(Client, Reproducible) {
  std::set<std::string> digests;
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    const std::string digest = DigestAfterTraining(kind, 1);
    EXPECT_EQ(DigestAfterTraining(kind, 5), digest) << OptimizerName(kind);
    digests.insert(digest);
  }
  EXPECT_EQ(digests.size(), AllOptimizerKinds().size());
}

TEST(Client, OptimizerStateDoesNotInheritTheInitializer) {
  const TestCluster cluster(Mode::kAsync, 2);
  const auto client = cluster.Connect();
  const Tensor table = *client->Declare(TensorSpec::Table(
      "t", 2000, DefaultOptimizer(OptimizerKind::kAdagrad, 1), InitializerSpec::Constant(100)));
  ASSERT_OK(client->Push(Update().Gradient(table, Ids{1}, Floats(2000, 3))));
  EXPECT_THAT(PullRows(*client, table, {1}), Each(99));
}

}  // namespace
}  // namespace tensorkeep::client
