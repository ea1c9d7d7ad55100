#pragma once

#include <cstddef>
#include <span>

#include "tensorkeep/precision.h"

// Conversions between float32 and the 16-bit types.
namespace tensorkeep {

// Stores each value divided by `scale`, a power of two, rounded to nearest even. A finite value
// past the type's range becomes its largest. `to` need not be aligned.
void Narrow(Precision precision, std::span<const float> from, std::byte* to, float scale = 1);

// Undoes Narrow, exactly.
void Widen(Precision precision, const std::byte* from, std::span<float> to, float scale = 1);

// The scale that keeps the most of the finite `values`. It is 1 except for float16, in whose range
// a mean gradient would often be zero.
float ScaleFor(Precision precision, std::span<const float> values);

}  // namespace tensorkeep
