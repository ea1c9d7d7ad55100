#include <absl/cleanup/cleanup.h>
#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "core/hash.h"
#include "core/precision.h"
#include "optimizer/optimizer.h"

namespace tensorkeep::optimizer {
namespace {

constexpr uint64_t kRoundingKey = 99;

// Logs replay through these bits, so they must not change.
uint32_t NoiseOf(int64_t step, int64_t id, size_t column) {
  const uint64_t key = Mix(HashCombine(kRoundingKey, step) ^ HashId(id));
  uint32_t x = static_cast<uint32_t>(key + column) * 0x9e3779b1;
  x = (x ^ (x >> 16) ^ static_cast<uint32_t>(key >> 32)) * 0x85ebca6b;
  return ((x ^ (x >> 13)) * 0xc2b2ae35) >> 12;
}

// Counts in units of the last place, adds the noise as a fraction of one, and rounds down.
float RoundWithNoise(Precision storage, float value, uint32_t noise) {
  if (!std::isfinite(value) || value == 0) return value;
  const bool half = storage == Precision::kFloat16;
  const double size = std::min<double>(std::abs(value), half ? 65504 : 0x1.fep127);
  const int exponent = std::max(std::ilogb(size), half ? -14 : -126);
  const double unit = std::ldexp(1, exponent - (half ? 10 : 7));
  const double rounded = std::floor((size / unit) + (noise * 0x1p-20)) * unit;
  return std::copysign(static_cast<float>(rounded), value);
}

// One row of 16-bit weights.
class NarrowRow {
 public:
  NarrowRow(const Optimizer& optimizer, Precision storage, std::span<const float> block,
            size_t width)
      : optimizer_(optimizer), storage_(storage), width_(width), row_((width + 1) / 2) {
    Narrow(storage, block.first(width), reinterpret_cast<std::byte*>(row_.data()));
    row_.insert(row_.end(), block.begin() + static_cast<ptrdiff_t>(width), block.end());
  }

  void Step(Optimizer::Step step, int64_t id, const std::vector<float>& gradient) {
    float* const row = row_.data();
    const auto* const values = reinterpret_cast<const std::byte*>(gradient.data());
    optimizer_.Apply(step, width_, {&row, 1}, {&values, 1}, {storage_, kRoundingKey, {&id, 1}});
  }

  std::vector<float> Block() const {
    std::vector<float> block(width_);
    Widen(storage_, reinterpret_cast<const std::byte*>(row_.data()), block);
    block.insert(block.end(), row_.begin() + static_cast<ptrdiff_t>((width_ + 1) / 2), row_.end());
    return block;
  }

 private:
  Optimizer optimizer_;
  Precision storage_;
  size_t width_;
  std::vector<float> row_;
};

class StochasticRounding : public testing::TestWithParam<Precision> {
 protected:
  // Compares each instruction set with the float32 rule followed by scalar rounding.
  static void ExpectEqualToModel(const Optimizer& optimizer, std::vector<float> block,
                                 const std::vector<float>& gradient, int steps) {
    static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    constexpr int64_t kId = -7;
    const size_t width = gradient.size();
    block.resize(width + optimizer.StateFloats(width));
    optimizer.InitializeState(block.data(), width);
    const NarrowRow first(optimizer, GetParam(), block, width);
    block = first.Block();
    float* const plain = block.data();
    const auto* const values = reinterpret_cast<const std::byte*>(gradient.data());
    for (int step = 1; step <= steps; ++step) {
      optimizer.Apply({step, 0.5}, width, {&plain, 1}, {&values, 1});
      for (size_t i = 0; i < width; ++i) {
        block[i] = RoundWithNoise(GetParam(), block[i], NoiseOf(step, kId, i));
      }
    }
    const absl::Cleanup restore = [] { hwy::SetSupportedTargetsForTest(0); };
    for (const int64_t target : targets) {
      hwy::SetSupportedTargetsForTest(target);
      NarrowRow row = first;
      for (int step = 1; step <= steps; ++step) row.Step({step, 0.5}, kId, gradient);
      const std::vector<float> actual = row.Block();
      for (size_t i = 0; i < block.size(); ++i) {
        if (std::isnan(actual[i]) && std::isnan(block[i])) continue;
        ASSERT_EQ(std::bit_cast<uint32_t>(actual[i]), std::bit_cast<uint32_t>(block[i]))
            << hwy::TargetName(target) << ", float " << i << ", width " << width;
      }
    }
  }

  const Optimizer sgd_ = Optimizer::ForTable(DefaultOptimizer(OptimizerKind::kSgd));
};

INSTANTIATE_TEST_SUITE_P(, StochasticRounding,
                         testing::Values(Precision::kBfloat16, Precision::kFloat16),
                         [](const auto& test) { return PrecisionName(test.param); });

TEST_P(StochasticRounding, EveryRuleEqualsTheScalarModelOnEveryTarget) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (const OptimizerKind kind : AllOptimizerKinds()) {
    SCOPED_TRACE(OptimizerName(kind));
    for (const size_t width : {1, 2, 3, 4, 7, 8, 13, 16, 31, 64, 301}) {
      std::vector<float> weights(width), gradient(width);
      for (float& value : weights) value = normal(random);
      for (float& value : gradient) value = normal(random);
      ExpectEqualToModel(Optimizer::ForTable(DefaultOptimizer(kind)), weights, gradient, 3);
    }
  }
}

TEST_P(StochasticRounding, EveryPatternEqualsTheScalarModelOnEveryTarget) {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  std::vector<float> weights(patterns.size()), gradient(patterns.size());
  Widen(GetParam(), reinterpret_cast<const std::byte*>(patterns.data()), weights);
  ExpectEqualToModel(sgd_, weights, gradient, 1);
  for (size_t i = 0; i < weights.size(); ++i) gradient[i] = weights[i] * -0.013F;
  ExpectEqualToModel(sgd_, weights, gradient, 1);
}

TEST_P(StochasticRounding, FiniteValuesSaturate) {
  constexpr float kMost = std::numeric_limits<float>::max();
  const float largest = GetParam() == Precision::kFloat16 ? 65504 : 0x1.fep127F;
  NarrowRow row(sgd_, GetParam(), std::vector<float>(2), 2);
  row.Step({1, 1}, 0, {kMost, -kMost});
  EXPECT_THAT(row.Block(), testing::ElementsAre(-largest, largest));
}

// Rounding to nearest would leave every weight where it was.
TEST_P(StochasticRounding, StepsFarBelowTheLastPlaceAddUpWithoutBiasOrCorrelation) {
  constexpr size_t kWidth = 4096;
  constexpr int kSteps = 1024;
  const bool half = GetParam() == Precision::kFloat16;
  for (const auto& [start, unit] : {std::pair(1.25F, half ? 0x1p-10F : 0x1p-7F),
                                    std::pair(0.0F, half ? 0x1p-24F : 0x1p-133F)}) {
    for (const float direction : {-1.0F, 1.0F}) {
      NarrowRow row(sgd_, GetParam(), std::vector(kWidth, start), kWidth);
      const std::vector<float> gradient(kWidth, -direction * unit / 256);
      for (int step = 1; step <= kSteps; ++step) row.Step({step, 1}, 5, gradient);
      double sum = 0, squares = 0;
      for (const double weight : row.Block()) {
        const double units = (weight - start) / unit * direction;
        sum += units;
        squares += (units - 4) * (units - 4);
      }
      // A binomial with a mean and a variance of about 4. The bounds are 4 standard errors.
      EXPECT_NEAR(sum / kWidth, 4, 0.125) << "from " << start;
      EXPECT_NEAR(squares / kWidth, 4, 0.4) << "from " << start;
    }
  }
}

}  // namespace
}  // namespace tensorkeep::optimizer
