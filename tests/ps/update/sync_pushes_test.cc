#include <numeric>

#include "tests/ps/shard_fixture.h"

namespace tensorkeep::ps {
namespace {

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
  EXPECT_THAT(shard_.pushes().Accept({StepSlot{5}}, absl::Now()),
              StatusIs(StatusCode::kDeadlineExceeded, "version 5"));
  EXPECT_EQ(*Send({0, 1, 2, 0}, {}), 1);
  EXPECT_THAT(Send({0, 2, 3, 1}, {}), StatusIs(StatusCode::kFailedPrecondition, "said 2"));
}

TEST_F(SyncShardTest, DeletingAbsentWideRowsCostsNoMemory) {
  ASSERT_OK(shard_.tensors().Declare(TensorSpec::Table("wide", kMaxRowWidth, kSubtract), 0));
  Ids ids(400'000);  // Their rows would take 100 GB.
  std::iota(ids.begin(), ids.end(), 0);
  EXPECT_EQ(*Send({0}, {Op(OperationKind::kDelete, "wide", ids)}), 1);
}

}  // namespace
}  // namespace tensorkeep::ps
