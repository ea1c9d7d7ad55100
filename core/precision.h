#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/status.h"

namespace tensorkeep {

// How values travel or are kept. All arithmetic is in float32.
enum class Precision : uint8_t { kFloat32, kBfloat16, kFloat16 };

constexpr size_t BytesPerValue(Precision precision) {
  return precision == Precision::kFloat32 ? 4 : 2;
}

// "float32", "bfloat16" or "float16".
std::string PrecisionName(Precision precision);
absl::StatusOr<Precision> ParsePrecision(std::string_view name);

// Stores each value divided by `scale`, a power of two, rounded to nearest even. A finite value
// past the type's range becomes its largest. `to` need not be aligned.
void Narrow(Precision precision, std::span<const float> from, std::byte* to, float scale = 1);

// The reverse, which is exact.
void Widen(Precision precision, const std::byte* from, std::span<float> to, float scale = 1);

// The scale that keeps the most of these finite values. It is 1 but for float16, in whose range a
// mean gradient would often be zero.
float ScaleFor(Precision precision, std::span<const float> values);

}  // namespace tensorkeep
