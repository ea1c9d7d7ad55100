#include "optimizer/optimizer.h"

#include <absl/cleanup/cleanup.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

#include "core/optimizer_spec.h"
#include "tests/optimizer/reference.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::optimizer {
namespace {

using enum OptimizerKind;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::FloatNear;
using ::testing::Pointwise;
using Floats = std::vector<float>;

constexpr unsigned kSeed = 20240229;

// Every setting that the rule takes, each large enough to show in the weights.
OptimizerSpec WithEveryOption(OptimizerKind kind) {
  using Spec = OptimizerSpec;
  const std::vector<std::pair<double Spec::*, double>> options = {{&Spec::weight_decay, 0.03},
                                                                  {&Spec::momentum, 0.8},
                                                                  {&Spec::dampening, 0.3},
                                                                  {&Spec::learning_rate_decay, 0.2},
                                                                  {&Spec::initial_accumulator, 0.4},
                                                                  {&Spec::epsilon, 0.05},
                                                                  {&Spec::alpha, 0.7},
                                                                  {&Spec::beta1, 0.6},
                                                                  {&Spec::beta2, 0.5},
                                                                  {&Spec::beta, 0.9},
                                                                  {&Spec::l1, 0.35},
                                                                  {&Spec::l2, 1.5}};
  EXPECT_EQ(options.size() + 1, OptimizerSettings().size()) << "give the new setting a value here";
  Spec spec = DefaultOptimizer(kind, 0.125);
  for (const auto& [field, value] : options) {
    Spec changed = spec;
    changed.*field = value;
    if (Validate(changed).ok()) spec = changed;
  }
  return spec;
}

std::vector<OptimizerSpec> Variants(OptimizerKind kind) {
  std::vector<OptimizerSpec> specs = {DefaultOptimizer(kind), WithEveryOption(kind)};
  if (kind == kRmsprop) {
    for (OptimizerSpec spec : {specs[0], specs[1]}) {
      spec.centered = true;
      specs.push_back(spec);
    }
  }
  return specs;
}

std::vector<size_t> Widths() {
  std::vector<size_t> widths(67);
  std::iota(widths.begin(), widths.end(), 1);
  widths.insert(widths.end(), {127, 128, 129, 255, 300, 777, 1023, 1024, 1025, 2050, 4096, 4099});
  return widths;
}

// An eighth are zero. The rest keep clear of it, where dividing by a root magnifies rounding.
Floats RandomValues(size_t count, std::mt19937& random) {
  Floats values(count);
  for (float& value : values) {
    const auto bits = static_cast<uint32_t>(random());
    const float size = 0.1F + static_cast<float>(bits >> 8) / (1 << 24);
    if (bits % 8 != 0) value = (bits & 8) != 0 ? size : -size;
  }
  return values;
}

bool SameBits(const Floats& a, const Floats& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0;
}

// Weights cut into blocks, with guard values around each.
class Blocks {
 public:
  Blocks(const Optimizer& optimizer, size_t width, const Floats& weights)
      : optimizer_(optimizer),
        width_(width),
        stride_(width + optimizer.StateFloats(width) + kGuardFloats),
        memory_(kGuardFloats + weights.size() / width * stride_, kGuard) {
    for (size_t i = 0; i < weights.size() / width; ++i) {
      blocks_.push_back(&memory_[kGuardFloats + i * stride_]);
      std::copy_n(&weights[i * width], width, blocks_.back());
      optimizer.InitializeState(blocks_.back(), width);
    }
  }

  // Each step misaligns the gradient differently. Its buffer ends where it does, for ASan to guard.
  void Step(double learning_rate, const Floats& gradient) {
    const auto skew = static_cast<size_t>(++count_ % 4);
    std::vector<std::byte> bytes(skew + gradient.size() * sizeof(float));
    std::ranges::copy(std::as_bytes(std::span(gradient)), bytes.data() + skew);
    std::vector<const std::byte*> rows(blocks_.size());
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = &bytes[skew + i * width_ * sizeof(float)];
    optimizer_.Apply({count_, learning_rate}, width_, blocks_, rows);
  }

  Floats Weights() const {
    Floats weights;
    for (const float* block : blocks_) weights.insert(weights.end(), block, block + width_);
    return weights;
  }

  bool GuardsAreIntact() const {
    for (size_t start = 0; start < memory_.size(); start += stride_) {
      if (std::count(&memory_[start], &memory_[start] + kGuardFloats, kGuard) != kGuardFloats) {
        return false;
      }
    }
    return true;
  }

  const Floats& memory() const { return memory_; }

 private:
  static constexpr int kGuardFloats = 17;
  static constexpr float kGuard = -7.25F;

  Optimizer optimizer_;
  size_t width_;
  size_t stride_;
  Floats memory_;
  std::vector<float*> blocks_;
  int64_t count_ = 0;
};

// Runs `train`, which returns Blocks, on every instruction set that this CPU has. Expects the same
// bits from all of them, and returns the weights.
template <class Train>
Floats TrainOnEveryTarget(const Train& train) {
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  const absl::Cleanup restore = [] { hwy::SetSupportedTargetsForTest(0); };
  hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  const Blocks baseline = train();
  EXPECT_TRUE(baseline.GuardsAreIntact());
  for (const int64_t target : targets) {
    if (target == HWY_STATIC_TARGET) continue;
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(SameBits(train().memory(), baseline.memory())) << hwy::TargetName(target);
  }
  return baseline.Weights();
}

struct Layout {
  bool is_table;
  size_t width;
  size_t row_length;
  size_t blocks;
};

void ExpectEqualToReference(const OptimizerSpec& spec, Layout layout, int steps = 4) {
  SCOPED_TRACE(absl::StrCat(ToString(spec), ", width ", layout.width, ", seed ", kSeed));
  std::mt19937 random(kSeed + layout.width);
  const Floats initial = RandomValues(layout.width * layout.blocks, random);
  std::vector<Floats> gradients(steps);
  for (Floats& gradient : gradients) gradient = RandomValues(initial.size(), random);

  const Floats weights = TrainOnEveryTarget([&] {
    Blocks blocks(
        layout.is_table ? Optimizer::ForTable(spec) : Optimizer::ForDense(spec, layout.row_length),
        layout.width, initial);
    for (const Floats& gradient : gradients) blocks.Step(spec.learning_rate, gradient);
    return blocks;
  });

  ReferenceOptimizer reference(spec, layout.is_table, layout.row_length, initial);
  for (const Floats& gradient : gradients) reference.Step(gradient);
  for (size_t i = 0; i < reference.size(); ++i) {
    const double tolerance = 3e-7 * steps * std::max(1.0, std::abs(reference.weight(i)));
    ASSERT_NEAR(weights[i], reference.weight(i), tolerance) << "weight " << i;
  }
}

// Trains one table row with the same gradient at each of the rates.
Floats TrainRow(const OptimizerSpec& spec, const Floats& initial, const Floats& gradient,
                const std::vector<double>& rates) {
  return TrainOnEveryTarget([&] {
    Blocks blocks(Optimizer::ForTable(spec), initial.size(), initial);
    for (const double rate : rates) blocks.Step(rate, gradient);
    return blocks;
  });
}

class EveryRule : public ::testing::TestWithParam<OptimizerKind> {};

INSTANTIATE_TEST_SUITE_P(, EveryRule,
                         ::testing::ValuesIn(AllOptimizerKinds().begin(),
                                             AllOptimizerKinds().end()),
                         [](const auto& test) {
                           std::string name = OptimizerName(test.param);
                           std::ranges::replace(name, '-', '_');
                           return name;
                         });

TEST_P(EveryRule, TableRowsEqualTheReferenceOnEveryTarget) {
  for (const OptimizerSpec& spec : Variants(GetParam())) {
    for (const size_t width : Widths()) ExpectEqualToReference(spec, {true, width, width, 1});
  }
}

TEST_P(EveryRule, DenseSlicesEqualTheReferenceOnEveryTarget) {
  for (const OptimizerSpec& spec : Variants(GetParam())) {
    for (const size_t width : Widths()) {
      const size_t rows = std::gcd(width, 15);
      ExpectEqualToReference(spec, {false, width, width / rows, 1});
    }
  }
}

TEST_P(EveryRule, StaysWithTheReferenceOverManySteps) {
  for (const OptimizerSpec& spec : Variants(GetParam())) {
    ExpectEqualToReference(spec, {true, 21, 21, 1}, 200);
    ExpectEqualToReference(spec, {false, 21, 7, 1}, 200);
  }
}

TEST_P(EveryRule, StepsEachBlockOfABatchOnce) {
  for (const size_t blocks : {0, 1, 2, 31, 32, 33, 100}) {
    ExpectEqualToReference(WithEveryOption(GetParam()), {true, 5, 5, blocks});
  }
  ExpectEqualToReference(WithEveryOption(GetParam()), {false, 1100, 100, 3});
}

TEST_P(EveryRule, HowATensorIsSlicedChangesNoBit) {
  std::mt19937 random(kSeed);
  const Floats initial = RandomValues(240, random);
  const Floats gradient = RandomValues(240, random);
  const auto train = [&](size_t width) {
    Blocks blocks(Optimizer::ForDense(WithEveryOption(GetParam()), 3), width, initial);
    for (int step = 0; step < 3; ++step) blocks.Step(0.1, gradient);
    return blocks.Weights();
  };
  for (const size_t width : {3, 15, 48}) {
    EXPECT_TRUE(SameBits(train(width), train(240))) << "width " << width << ", seed " << kSeed;
  }
}

TEST_P(EveryRule, HowAGradientIsCutIntoPiecesChangesNoBit) {
  constexpr size_t kWidth = 240;
  std::mt19937 random(kSeed);
  const Floats gradient = RandomValues(kWidth, random);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(gradient));
  const Optimizer optimizer = Optimizer::ForDense(WithEveryOption(GetParam()), 8);
  for (const size_t piece : {1, 4, 7, 32, 64, 333, 960}) {
    base::Bytes pieces;
    for (size_t at = 0; at < bytes.size(); at += piece) {
      pieces.Append(base::Bytes::Piece{bytes.subspan(at, std::min(piece, bytes.size() - at)),
                                       std::make_shared<int>()});
    }
    Floats whole = RandomValues(kWidth, random);
    whole.resize(kWidth + optimizer.StateFloats(kWidth), 0.5F);
    Floats in_pieces = whole;
    optimizer.Apply({2, 0.1}, kWidth, std::vector{whole.data()}, std::vector{bytes.data()});
    optimizer.ApplyInPieces({2, 0.1}, kWidth, in_pieces.data(), pieces);
    EXPECT_TRUE(SameBits(in_pieces, whole)) << "pieces of " << piece << ", seed " << kSeed;
  }
}

TEST_P(EveryRule, InitialStateOwesNothingToTheWeights) {
  const Optimizer optimizer = Optimizer::ForTable(DefaultOptimizer(GetParam()));
  Floats block(5 + optimizer.StateFloats(5), 3);
  optimizer.InitializeState(block.data(), 5);
  Floats expected(5, 3);
  expected.resize(block.size(), 0);
  EXPECT_EQ(block, expected);
}

TEST_P(EveryRule, ARateOfZeroMovesNoWeight) {
  const Floats initial(21, 0.5F);
  for (const OptimizerSpec& spec : Variants(GetParam())) {
    EXPECT_EQ(TrainRow(spec, initial, Floats(21, -2), {0, 0}), initial) << ToString(spec);
  }
}

TEST_P(EveryRule, ZeroGradientsLeaveZeroWeightsAtTheSmallestDivisor) {
  OptimizerSpec spec = DefaultOptimizer(GetParam());
  spec.epsilon = std::min(spec.epsilon, 1e-30);
  spec.beta = std::min(spec.beta, 1e-30);
  ASSERT_OK(Validate(spec));
  for (const Optimizer& optimizer : {Optimizer::ForTable(spec), Optimizer::ForDense(spec, 7)}) {
    const Floats weights = TrainOnEveryTarget([&] {
      Blocks blocks(optimizer, 21, Floats(21));
      blocks.Step(1, Floats(21));
      return blocks;
    });
    EXPECT_THAT(weights, Each(0));
  }
}

TEST(Sgd, SubtractsWholeNumbersExactlyAtRateOne) {
  EXPECT_THAT(TrainRow(DefaultOptimizer(kSgd), {0, 10}, {3, -4}, {1, 1}), ElementsAre(-6, 18));
}

TEST(RowwiseAdagrad, KeepsOneAccumulatorForEachRow) {
  EXPECT_EQ(Optimizer::ForTable(DefaultOptimizer(kRowwiseAdagrad)).StateFloats(64), 1);
  EXPECT_EQ(Optimizer::ForDense(DefaultOptimizer(kRowwiseAdagrad), 16).StateFloats(64), 4);
}

TEST(Rmsprop, CenteredOnASteadyGradientStaysFinite) {
  OptimizerSpec spec = DefaultOptimizer(kRmsprop);
  spec.centered = true;
  spec.alpha = 0.6;
  std::mt19937 random(kSeed);
  const Floats weights = TrainRow(spec, Floats(64), RandomValues(64, random), std::vector(99, 0.1));
  for (const float weight : weights) EXPECT_TRUE(std::isfinite(weight)) << "seed " << kSeed;
}

TEST(Ftrl, L1KeepsWeakWeightsAtExactlyZero) {
  OptimizerSpec spec = DefaultOptimizer(kFtrl);
  spec.l1 = 1;
  EXPECT_THAT(TrainRow(spec, {0, 0, 0}, {0.5, -0.5, 3}, {0.1}), ElementsAre(0, 0, FloatEq(-0.05F)));
}

TEST(Ftrl, LoweringTheRateKeepsWhatWasLearned) {
  const OptimizerSpec spec = DefaultOptimizer(kFtrl);
  EXPECT_THAT(TrainRow(spec, {0, 0}, {1, -2}, {0.5, 0.5, 1e-9}),
              Pointwise(FloatNear(1e-6F), TrainRow(spec, {0, 0}, {1, -2}, {0.5, 0.5})));
}

}  // namespace
}  // namespace tensorkeep::optimizer
