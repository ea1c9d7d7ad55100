#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/floats.h"
#include "ps/shard.h"
#include "tests/support/later.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {

using absl::StatusCode;
using ::testing::ElementsAre;
using Floats = std::vector<float>;
using Ids = std::vector<int64_t>;

inline constexpr OptimizerSpec kSubtract = {.learning_rate = 1};
inline constexpr StreamId kStream = 7;

inline Operation Op(OperationKind kind, std::string tensor, Ids ids, Floats values = {}) {
  return {kind, std::move(tensor), base::Bytes::Own(std::move(ids)),
          base::Bytes::Own(std::move(values))};
}
inline Operation Gradient(Ids ids, Floats values, std::string tensor = "t") {
  return Op(OperationKind::kGradient, std::move(tensor), std::move(ids), std::move(values));
}
inline Operation Assign(Ids ids, Floats values, std::string tensor = "t") {
  return Op(OperationKind::kAssign, std::move(tensor), std::move(ids), std::move(values));
}
inline Operation Delete(Ids ids) { return Op(OperationKind::kDelete, "t", std::move(ids)); }
inline Operation InBags(Operation operation, std::vector<uint32_t> sizes) {
  operation.bag_sizes = std::move(sizes);
  return operation;
}
inline Operation InBfloat16(Operation operation, float scale) {
  operation.precision = Precision::kBfloat16;
  operation.scale = scale;
  operation.values = ToPrecision(operation.values, operation.precision);
  return operation;
}

// A shard with a table "t" of width 1 and a dense "d" of 2, both under SGD at rate 1.
class ShardTest : public testing::Test {
 protected:
  explicit ShardTest(const ClusterSettings& settings) : shard_(0, settings) {
    EXPECT_OK(shard_.tensors().Declare(TensorSpec::Table("t", 1, kSubtract), 0));
    EXPECT_OK(shard_.tensors().Declare(TensorSpec::Dense("d", {2}, kSubtract), 0));
  }

  absl::StatusOr<PullResult> Pull(ReadBlocks wanted, ReadAt at, absl::Time deadline = Later()) {
    return ps::Pull(shard_.versions(), {&wanted, 1}, at, deadline);
  }
  Floats Read(Ids ids, ReadAt at = {}, std::string tensor = "t") {
    return Pull({std::move(tensor), base::Bytes::Own(std::move(ids))}, at)
        .value()
        .blocks.at(0)
        .values.ToVector<float>();
  }
  ShardDescription Describe(const std::string& tensor = "t") {
    return ps::Describe(shard_.versions(), tensor, Detail::kDigests, {}, Later()).value();
  }

  Shard shard_;
};

class AsyncShardTest : public ShardTest {
 protected:
  explicit AsyncShardTest(bool modulate = false)
      : ShardTest({.mode = Mode::kAsync, .staleness_modulation = modulate}) {
    EXPECT_OK(shard_.streams().Open(kStream));
  }

  absl::StatusOr<Version> Send(int64_t sequence, std::vector<Operation> operations,
                               std::optional<Version> read_version = std::nullopt) {
    return shard_.pushes().Accept(
        {StreamPosition{kStream, sequence}, read_version, std::move(operations)}, Later());
  }
};

class SyncShardTest : public ShardTest {
 protected:
  SyncShardTest() : ShardTest({.mode = Mode::kSync}) {}

  absl::StatusOr<Version> Send(StepSlot slot, std::vector<Operation> operations) {
    return shard_.pushes().Accept({slot, std::nullopt, std::move(operations)}, Later());
  }
};

}  // namespace tensorkeep::ps
