#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/precision.h"

namespace tensorkeep {

// The room that a block's weights take, in floats. Its state follows them.
constexpr size_t WeightFloats(Precision storage, size_t width) {
  return storage == Precision::kFloat32 ? width : (width + 1) / 2;
}

// How a step treats blocks of 16-bit weights: it widens them, applies the float32 rule, and rounds
// stochastically. The random bits are a function of the key, the step's count, the block's id and
// the column.
struct Rounding {
  Precision storage = Precision::kFloat32;  // Float32 is not rounded, and needs no key or ids.
  uint64_t key = 0;
  std::span<const int64_t> ids;  // One for each block.
};

}  // namespace tensorkeep
