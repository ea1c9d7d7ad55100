#include "core/precision.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "tests/support/status_matchers.h"

namespace tensorkeep {
namespace {

using enum Precision;
using Patterns = std::vector<uint16_t>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// Each goes through bytes that are not aligned.
Patterns Narrowed(Precision precision, const std::vector<float>& values, float scale = 1) {
  std::vector<std::byte> bytes(1 + (2 * values.size()));
  Narrow(precision, values, &bytes[1], scale);
  Patterns patterns(values.size());
  std::memcpy(patterns.data(), &bytes[1], bytes.size() - 1);
  return patterns;
}

std::vector<float> Widened(Precision precision, const Patterns& patterns, float scale = 1) {
  std::vector<std::byte> bytes(1 + (2 * patterns.size()));
  std::memcpy(&bytes[1], patterns.data(), bytes.size() - 1);
  std::vector<float> values(patterns.size());
  Widen(precision, &bytes[1], values, scale);
  return values;
}

class SixteenBits : public testing::TestWithParam<Precision> {
 protected:
  // By IEEE 754's definition.
  float ValueOf(int pattern) const {
    const int exponent = (pattern & 0x7fff) >> fraction_bits_;
    const int fraction = pattern & ((1 << fraction_bits_) - 1);
    const int bias = (1 << (14 - fraction_bits_)) - 1;
    const float sign = (pattern & 0x8000) != 0 ? -1 : 1;
    if ((pattern & 0x7fff) >= infinity_) return fraction == 0 ? sign * kInfinity : NAN;
    const int significand = exponent == 0 ? fraction : fraction + (1 << fraction_bits_);
    return sign * std::ldexp(static_cast<float>(significand),
                             std::max(exponent, 1) - bias - fraction_bits_);
  }

  const int fraction_bits_ = GetParam() == kBfloat16 ? 7 : 10;
  const int infinity_ = 0x7fff >> fraction_bits_ << fraction_bits_;
};

INSTANTIATE_TEST_SUITE_P(, SixteenBits, testing::Values(kBfloat16, kFloat16),
                         [](const auto& test) { return PrecisionName(test.param); });

TEST_P(SixteenBits, EveryPatternWidensExactlyAndNarrowsBack) {
  Patterns all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<float> values = Widened(GetParam(), all);
  const Patterns back = Narrowed(GetParam(), values);
  for (const uint16_t pattern : all) {
    if (std::isnan(ValueOf(pattern))) {
      ASSERT_TRUE(std::isnan(values[pattern]) && std::isnan(ValueOf(back[pattern]))) << pattern;
      continue;
    }
    ASSERT_EQ(std::bit_cast<uint32_t>(values[pattern]), std::bit_cast<uint32_t>(ValueOf(pattern)));
    ASSERT_EQ(back[pattern], pattern);
  }
}

TEST_P(SixteenBits, RoundsToNearestAndEveryTieToEven) {
  std::vector<float> values;
  Patterns expected;
  for (const int sign : {0, 0x8000}) {
    for (int low = sign; low + 1 < sign + infinity_; ++low) {
      const auto tie = static_cast<float>((double{ValueOf(low)} + ValueOf(low + 1)) / 2);
      values.insert(values.end(),
                    {std::nextafter(tie, 0.0F), tie, std::nextafter(tie, ValueOf(low + 1))});
      for (const int pattern : {low, low + (low % 2), low + 1}) expected.push_back(pattern);
    }
  }
  const Patterns actual = Narrowed(GetParam(), values);
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(actual[i], expected[i]) << values[i];
}

TEST_P(SixteenBits, FiniteValuesSaturate) {
  constexpr float kMost = std::numeric_limits<float>::max();
  const int largest = infinity_ - 1;
  const float tie = ValueOf(largest) + ((ValueOf(largest) - ValueOf(largest - 1)) / 2);
  EXPECT_THAT(Narrowed(GetParam(), {tie, kMost, -kMost}),
              testing::ElementsAre(largest, largest, 0x8000 + largest));
}

TEST_P(SixteenBits, ANanWithOnlyLowBitsStaysANan) {
  EXPECT_TRUE(std::isnan(ValueOf(Narrowed(GetParam(), {std::bit_cast<float>(0x7f800001)})[0])));
}

TEST(ScaleFor, KeepsFloat16sElevenBitsAtAnyMagnitude) {
  for (int exponent = -120; exponent <= 127; ++exponent) {
    const std::vector<float> values = {std::ldexp(1.001F, exponent - 4), 0,
                                       -std::ldexp(1.9999999F, exponent)};
    const float scale = ScaleFor(kFloat16, values);
    const std::vector<float> back = Widened(kFloat16, Narrowed(kFloat16, values, scale), scale);
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_NEAR(back[i], values[i], std::abs(values[i]) * 0x1p-11) << "exponent " << exponent;
    }
  }
}

TEST(ScaleFor, IsOneForOtherTypesAndUsableForZeros) {
  const std::vector<float> tiny = {1e-20F};
  EXPECT_EQ(ScaleFor(kFloat32, tiny), 1);
  EXPECT_EQ(ScaleFor(kBfloat16, tiny), 1);
  const std::vector<float> zeros(3);
  const float scale = ScaleFor(kFloat16, zeros);
  EXPECT_EQ(Widened(kFloat16, Narrowed(kFloat16, zeros, scale), scale), zeros);
  EXPECT_EQ(ScaleFor(kFloat16, {}), scale);
}

TEST(Precision, Float32PassesUnchanged) {
  const std::vector<float> values = {1e-45F, -0.1F, 3e38F};
  std::vector<std::byte> bytes(values.size() * BytesPerValue(kFloat32));
  std::vector<float> back(values.size());
  Narrow(kFloat32, values, bytes.data());
  Widen(kFloat32, bytes.data(), back);
  EXPECT_EQ(back, values);
}

TEST(Precision, NamesParseBack) {
  for (const Precision precision : {kFloat32, kBfloat16, kFloat16}) {
    EXPECT_EQ(ParsePrecision(PrecisionName(precision)).value(), precision);
  }
  EXPECT_THAT(ParsePrecision("half"), StatusIs(absl::StatusCode::kInvalidArgument, "'half'"));
}

}  // namespace
}  // namespace tensorkeep
