#include "tests/ps/shard_fixture.h"

namespace tensorkeep::ps {
namespace {

TEST_F(AsyncShardTest, RefusesWhatWouldExhaustItsMemory) {
  ASSERT_OK(shard_.tensors().Declare(TensorSpec::Table("wide", kMaxRowWidth, kSubtract), 0));
  EXPECT_THAT(Pull({"wide", base::Bytes::Own(Ids(1'000'000))}, {}),
              StatusIs(StatusCode::kInvalidArgument, "split it"));
  const OptimizerSpec amsgrad = DefaultOptimizer(OptimizerKind::kAmsgrad);
  EXPECT_THAT(shard_.tensors().Declare(TensorSpec::Dense("vast", {kMaxDenseElements}, amsgrad), 0),
              StatusIs(StatusCode::kResourceExhausted, "'vast'"));
}

TEST_F(AsyncShardTest, TheFirstDeclarationsValuesWin) {
  const TensorSpec spec = TensorSpec::Dense("w", {1}, kSubtract);
  EXPECT_EQ(*shard_.tensors().Declare(spec, 11), std::nullopt);
  ASSERT_OK(shard_.tensors().Upload(11, {Assign({0}, {1}, "w")}));
  ASSERT_OK(shard_.tensors().Upload(22, {Assign({0}, {2}, "w")}));
  ASSERT_OK(shard_.tensors().Upload(33, {Assign({}, {}, "w")}));
  EXPECT_THAT(shard_.tensors().Declare(spec, 33),
              StatusIs(StatusCode::kInvalidArgument, "each slice"));
  EXPECT_EQ(*shard_.tensors().Declare(spec, 22), 22);
  EXPECT_EQ(*shard_.tensors().Declare(spec, 11), 22);
  EXPECT_THAT(Read({0}, {}, "w"), ElementsAre(2));
}

}  // namespace
}  // namespace tensorkeep::ps
