#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkeep/precision.h"

namespace tensorkeep::optimizer {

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

// For 16-bit storage only. Every instruction set gives the same bits.
namespace kernels {

// Puts the weights of each row in turn in `out`, leaving a gap for a null one. Prefetches
// `row_floats` of each.
void WidenRows(Precision storage, size_t width, size_t row_floats,
               std::span<const float* const> rows, float* out);

// Rounds `weights`, a row after another, into `rows`. The rounding's key must be one step's own. A
// finite value past the type's range becomes its largest.
void RoundRows(const Rounding& rounding, size_t width, const float* weights,
               std::span<float* const> rows);

}  // namespace kernels
}  // namespace tensorkeep::optimizer
