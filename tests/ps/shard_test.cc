#include "ps/shard.h"

#include <absl/time/clock.h>

#include <cmath>
#include <future>
#include <numeric>

#include "core/floats.h"
#include "core/push_id.h"
#include "tests/support/fragments.h"
#include "tests/support/later.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using Floats = std::vector<float>;
using Ids = std::vector<int64_t>;

constexpr OptimizerSpec kSubtract = {.learning_rate = 1};
constexpr StreamId kStream = 7;

Operation Op(OperationKind kind, std::string tensor, Ids ids, Floats values = {}) {
  return {kind, std::move(tensor), base::Bytes::Own(std::move(ids)),
          base::Bytes::Own(std::move(values))};
}
Operation Gradient(Ids ids, Floats values, std::string tensor = "t") {
  return Op(OperationKind::kGradient, std::move(tensor), std::move(ids), std::move(values));
}
Operation Assign(Ids ids, Floats values, std::string tensor = "t") {
  return Op(OperationKind::kAssign, std::move(tensor), std::move(ids), std::move(values));
}
Operation Delete(Ids ids) { return Op(OperationKind::kDelete, "t", std::move(ids)); }
Operation InBags(Operation operation, std::vector<uint32_t> sizes) {
  operation.bag_sizes = std::move(sizes);
  return operation;
}
Operation InBfloat16(Operation operation, float scale) {
  operation.precision = Precision::kBfloat16;
  operation.scale = scale;
  operation.values = ToPrecision(operation.values, operation.precision);
  return operation;
}

// A shard with a table "t" of width 1 and a dense "d" of 2, both under SGD at rate 1.
class ShardTest : public testing::Test {
 protected:
  explicit ShardTest(const ClusterSettings& settings) : shard_(0, settings) {
    EXPECT_OK(shard_.Declare(TensorSpec::Table("t", 1, kSubtract), 0));
    EXPECT_OK(shard_.Declare(TensorSpec::Dense("d", {2}, kSubtract), 0));
  }

  absl::StatusOr<PullResult> Pull(ReadBlocks wanted, ReadAt at, absl::Time deadline = Later()) {
    return shard_.Pull({&wanted, 1}, at, deadline);
  }
  Floats Read(Ids ids, ReadAt at = {}, std::string tensor = "t") {
    return Pull({std::move(tensor), base::Bytes::Own(std::move(ids))}, at)
        .value()
        .blocks.at(0)
        .values.ToVector<float>();
  }
  ShardDescription Describe(const std::string& tensor = "t") {
    return shard_.Describe(tensor, Detail::kDigests, {}, Later()).value();
  }

  Shard shard_;
};

class AsyncShardTest : public ShardTest {
 protected:
  explicit AsyncShardTest(bool modulate = false)
      : ShardTest({.mode = Mode::kAsync, .staleness_modulation = modulate}) {
    EXPECT_OK(shard_.OpenStream(kStream));
  }

  absl::StatusOr<Version> Send(int64_t sequence, std::vector<Operation> operations,
                               std::optional<Version> read_version = std::nullopt) {
    return shard_.Accept({StreamPosition{kStream, sequence}, read_version, std::move(operations)},
                         Later());
  }
};

class SyncShardTest : public ShardTest {
 protected:
  SyncShardTest() : ShardTest({.mode = Mode::kSync}) {}

  absl::StatusOr<Version> Send(StepSlot slot, std::vector<Operation> operations) {
    return shard_.Accept({slot, std::nullopt, std::move(operations)}, Later());
  }
};

TEST_F(AsyncShardTest, ExactlyOnce) {
  for (int attempt = 0; attempt < 3; ++attempt) EXPECT_EQ(*Send(1, {Gradient({5}, {1})}), 1);
  EXPECT_EQ(*Send(2, {Gradient({5}, {10})}), 2);
  EXPECT_EQ(*Send(1, {Gradient({5}, {1})}), 2);
  EXPECT_THAT(Send(4, {Gradient({5}, {100})}),
              StatusIs(StatusCode::kFailedPrecondition, "send push 3"));
  EXPECT_THAT(Read({5}), ElementsAre(-11));
}

TEST_F(AsyncShardTest, OnlyAnOpenStreamIsAcknowledged) {
  EXPECT_THAT(shard_.Accept({StreamPosition{kStream + 1, 1}}, Later()),
              StatusIs(StatusCode::kFailedPrecondition, "unknown"));
  ASSERT_OK(Send(1, {}));
  const StreamMark mark = shard_.SealStream(kStream).value();
  EXPECT_THAT(Send(2, {}), StatusIs(StatusCode::kFailedPrecondition, "has ended"));
  ASSERT_OK(shard_.CloseStream(kStream, mark));
  EXPECT_THAT(Send(1, {}), StatusIs(StatusCode::kFailedPrecondition, "has ended"));
  EXPECT_EQ(Describe().version, 1);
}

TEST_F(AsyncShardTest, ClosedStreamsNeverReopen) {
  const std::vector<StreamId> closed = {12, 10, 11, 0, 14, ~StreamId{0}};
  for (const StreamId id : closed) ASSERT_OK(shard_.CloseStream(id, {}));
  for (const StreamId id : closed) EXPECT_FALSE(shard_.OpenStream(id).ok()) << id;
  for (const StreamId id : {1, 9, 13, 15}) EXPECT_OK(shard_.OpenStream(id));
}

TEST_F(AsyncShardTest, APushThatNeverArrivedCountsOnceAsEmpty) {
  EXPECT_THAT(shard_.CloseStream(kStream, {2}), StatusIs(StatusCode::kFailedPrecondition, "has 0"));
  for (int attempt = 0; attempt < 2; ++attempt) ASSERT_OK(shard_.CloseStream(kStream, {1, {"t"}}));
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
  EXPECT_FALSE(shard_.Accept({StepSlot{}}, Later()).ok());
  EXPECT_EQ(Describe().version, 0);
  EXPECT_EQ(Describe().tensors[0].blocks, 0);
  EXPECT_EQ(*Send(1, {}), 1);
}

TEST_F(AsyncShardTest, RepeatedIdsAreSummedAndSteppedOnce) {
  ASSERT_OK(
      shard_.Declare(TensorSpec::Table("ada", 1, DefaultOptimizer(OptimizerKind::kAdagrad, 1)), 0));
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
  ASSERT_OK(shard_.Declare(TensorSpec::Table("wide", 1024, kSubtract), 0));
  const Operation block = InBags(Gradient(Ids(8192), Floats(1024), "wide"), {8192});
  EXPECT_THAT(Send(1, std::vector(9, block)), StatusIs(StatusCode::kInvalidArgument, "256 MiB"));
}

TEST_F(AsyncShardTest, ADeletedRowLosesItsStateAndAnAssignedOneKeepsIt) {
  OptimizerSpec momentum = DefaultOptimizer(OptimizerKind::kMomentum, 1);
  momentum.momentum = 0.5;
  ASSERT_OK(shard_.Declare(TensorSpec::Table("m", 1, momentum, InitializerSpec::Constant(9)), 0));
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
    ASSERT_OK(shard_.Declare(TensorSpec::Table(name, 1, kSubtract), 0));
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

TEST_F(AsyncShardTest, AScanSeesEachLastingRowOnceWhileTheTableGrows) {
  Ids lasting(3000);
  std::iota(lasting.begin(), lasting.end(), -3000);
  ASSERT_OK(Send(1, {Assign(lasting, Floats(lasting.size(), 1))}));
  Ids seen;
  Ids fresh(50);
  for (std::optional cursor = ScanCursor{}; cursor;) {
    ASSERT_OK_AND_ASSIGN(const ScanPage page, shard_.Scan("t", *cursor, 61, {}, Later()));
    ASSERT_LE(page.rows.ids.size(), 61 * sizeof(int64_t));
    for (const int64_t id : page.rows.ids.ToVector<int64_t>()) {
      if (id < 0) seen.push_back(id);
    }
    cursor = page.next;
    std::iota(fresh.begin(), fresh.end(), fresh.back() + 1);
    ASSERT_OK(Send(page.version + 1, {Assign(fresh, Floats(fresh.size()))}));
  }
  std::ranges::sort(seen);
  EXPECT_EQ(seen, lasting);
}

TEST_F(AsyncShardTest, UnchangedSlicesAreNotSentAgain) {
  const auto pull = [&](uint64_t stamp) {
    return Pull({"d", base::Bytes::Own(Ids{0}), {stamp}}, {}).value().blocks.at(0);
  };
  const uint64_t stamp = pull(0).stamps.at(0);
  ASSERT_OK(Send(1, {Gradient({1}, {1})}));
  EXPECT_TRUE(pull(stamp).values.empty());
  ASSERT_OK(Send(2, {Gradient({0}, {1, 2}, "d")}));
  EXPECT_THAT(pull(stamp).values.ToVector<float>(), ElementsAre(-1, -2));
}

TEST_F(AsyncShardTest, ReadsSayWhatTheyAre) {
  EXPECT_THAT(Pull({"t"}, ReadAt::Fixed(0)), StatusIs(StatusCode::kNotFound, "at version 0"));
  EXPECT_THAT(Pull({"t"}, ReadAt::Minimum(1), absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "the shard is at version 0"));
  auto waiting = std::async(std::launch::async, [&] { return Read({1}, ReadAt::Minimum(1)); });
  ASSERT_OK(Send(1, {Gradient({1}, {2})}));
  EXPECT_THAT(waiting.get(), ElementsAre(-2));
}

TEST_F(AsyncShardTest, AWaitEndsWhenItsCallerHasGone) {
  EXPECT_FALSE(
      shard_.Pull({}, ReadAt::Minimum(1), {absl::InfiniteFuture(), [] { return true; }}).ok());
}

TEST_F(AsyncShardTest, StoppingEndsWaits) {
  auto waiting = std::async(std::launch::async, [&] { return Pull({"t"}, ReadAt::Minimum(9)); });
  shard_.Stop();
  EXPECT_THAT(waiting.get(), StatusIs(StatusCode::kUnavailable, "stopping"));
}

TEST_F(AsyncShardTest, RefusesWhatWouldExhaustItsMemory) {
  ASSERT_OK(shard_.Declare(TensorSpec::Table("wide", kMaxRowWidth, kSubtract), 0));
  EXPECT_THAT(Pull({"wide", base::Bytes::Own(Ids(1'000'000))}, {}),
              StatusIs(StatusCode::kInvalidArgument, "split it"));
  const OptimizerSpec amsgrad = DefaultOptimizer(OptimizerKind::kAmsgrad);
  EXPECT_THAT(shard_.Declare(TensorSpec::Dense("vast", {kMaxDenseElements}, amsgrad), 0),
              StatusIs(StatusCode::kResourceExhausted, "'vast'"));
}

TEST_F(AsyncShardTest, TheFirstDeclarationsValuesWin) {
  const TensorSpec spec = TensorSpec::Dense("w", {1}, kSubtract);
  EXPECT_EQ(*shard_.Declare(spec, 11), std::nullopt);
  ASSERT_OK(shard_.StageValues(11, {Assign({0}, {1}, "w")}));
  ASSERT_OK(shard_.StageValues(22, {Assign({0}, {2}, "w")}));
  ASSERT_OK(shard_.StageValues(33, {Assign({}, {}, "w")}));
  EXPECT_THAT(shard_.Declare(spec, 33), StatusIs(StatusCode::kInvalidArgument, "each slice"));
  EXPECT_EQ(*shard_.Declare(spec, 22), 22);
  EXPECT_EQ(*shard_.Declare(spec, 11), 22);
  EXPECT_THAT(Read({0}, {}, "w"), ElementsAre(2));
}

TEST(Shard, RefusesAnotherShardsRows) {
  Shard shard(1 - ShardOfId(42, 2), {.shard_count = 2});
  ASSERT_OK(shard.Declare(TensorSpec::Table("t", 1, kSubtract), 0));
  EXPECT_THAT(shard.Accept({StepSlot{}, std::nullopt, {Gradient({42}, {1})}}, Later()),
              StatusIs(StatusCode::kInvalidArgument, "id 42 of 't' is on shard"));
}

TEST_F(SyncShardTest, AveragesSlotsByRecordsAndStepsOnce) {
  EXPECT_EQ(*Send({0, 2, 3, 1}, {Gradient({1, 2}, {8, 8})}), 0);
  EXPECT_EQ(*Send({0, 1, 3, 0}, {}), 0);
  EXPECT_THAT(Read({1}), ElementsAre(0));
  EXPECT_EQ(*Send({0, 0, 3, 3}, {Gradient({1}, {4})}), 1);
  EXPECT_THAT(Read({1, 2}), ElementsAre(-5, -2));
  EXPECT_EQ(Describe().tensors[0].steps, 1);
}

TEST_F(SyncShardTest, ExactlyOnce) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_EQ(*Send({0, 0, 2, 1}, {Gradient({1}, {2})}), 0);
  }
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_EQ(*Send({0, 1, 2, 1}, {Gradient({1}, {4})}), 1);
  }
  EXPECT_THAT(Read({1}), ElementsAre(-3));
}

TEST_F(SyncShardTest, TheOrderOfArrivalChangesNoBit) {
  const Floats terms = {1e8F, 1, -1e8F, 3.3F};
  std::vector<int32_t> order = {0, 1, 2, 3};
  Ids rows;
  do {
    const Version step = rows.emplace_back(std::ssize(rows));
    for (const int32_t slot : order) {
      ASSERT_OK(Send({step, slot, 4, 5},
                     {Gradient({step}, {terms[slot]}), Assign({0}, {terms[slot], 0}, "d")}));
    }
    ASSERT_EQ(Read({0}, {}, "d")[0], terms.back());  // The last slot's assignment wins.
  } while (std::ranges::next_permutation(order).found);
  EXPECT_THAT(Read(rows), testing::Each(Read({0})[0]));
}

TEST_F(SyncShardTest, RefusesSlotsThatDoNotFit) {
  ASSERT_OK(Send({0, 0, 2, 1}, {}));
  EXPECT_THAT(Send({0, 1, 3, 1}, {}), StatusIs(StatusCode::kFailedPrecondition, "said 2"));
  EXPECT_THAT(Send({0, 2, 2, 1}, {}), StatusIs(StatusCode::kInvalidArgument, "slot 2 of 2"));
  EXPECT_THAT(Send({0, 1, 2, 0}, {Gradient({1}, {1})}),
              StatusIs(StatusCode::kInvalidArgument, "record count"));
  EXPECT_THAT(shard_.Accept({StepSlot{5}}, absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "version 5"));
  EXPECT_EQ(*Send({0, 1, 2, 0}, {}), 1);
  EXPECT_THAT(Send({0, 2, 3, 1}, {}), StatusIs(StatusCode::kFailedPrecondition, "said 2"));
}

TEST_F(SyncShardTest, DeletingAbsentWideRowsCostsNoMemory) {
  ASSERT_OK(shard_.Declare(TensorSpec::Table("wide", kMaxRowWidth, kSubtract), 0));
  Ids ids(400'000);  // Their rows would take 100 GB.
  std::iota(ids.begin(), ids.end(), 0);
  EXPECT_EQ(*Send({0}, {Op(OperationKind::kDelete, "wide", ids)}), 1);
}

TEST_F(SyncShardTest, TheLastStepsInputsStayReadable) {
  ASSERT_OK(Send({0}, {Assign({1, 2, 3}, {10, 20, 30}), Assign({0}, {5, 6}, "d")}));
  ASSERT_OK(Send({1}, {Gradient({1, 4}, {1, 1}), Delete({2}), Gradient({0}, {1, 1}, "d")}));
  EXPECT_THAT(Read({1, 2, 3, 4}, ReadAt::Fixed(2)), ElementsAre(9, 0, 30, -1));
  EXPECT_THAT(Read({1, 2, 3, 4}, ReadAt::Fixed(1)), ElementsAre(10, 20, 30, 0));
  EXPECT_THAT(Pull({"t"}, ReadAt::Fixed(0)), StatusIs(StatusCode::kNotFound, "versions 1 and 2"));

  // A copy of one version is never taken for the other.
  ReadBlocks held{"d", base::Bytes::Own(Ids{0}), {0}};
  for (const Version version : {2, 1, 2}) {
    const ReadBlocks reply = Pull(held, ReadAt::Fixed(version)).value().blocks.at(0);
    EXPECT_THAT(reply.values.ToVector<float>(), ElementsAre(6 - version, 7 - version));
    held.stamps = reply.stamps;
  }
}

}  // namespace
}  // namespace tensorkeep::ps
