#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "tensorkeep/status.h"

namespace tensorkeep {

// How values travel or are kept. All arithmetic is in float32.
enum class Precision : uint8_t { kFloat32, kBfloat16, kFloat16 };

constexpr size_t BytesPerValue(Precision precision) {
  return precision == Precision::kFloat32 ? 4 : 2;
}

// "float32", "bfloat16" or "float16".
std::string PrecisionName(Precision precision);
absl::StatusOr<Precision> ParsePrecision(std::string_view name);

}  // namespace tensorkeep
