#pragma once

#include <bit>
#include <cstdint>
#include <utility>

#include "core/hash.h"

namespace tensorkeep::data {

// Element `index` of the seed's permutation of [0, size), without building it. A Feistel network
// permutes the enclosing power of four, and is applied again until it lands inside the range.
constexpr uint64_t Permute(uint64_t index, uint64_t size, uint64_t seed) {
  constexpr uint64_t kRounds = 6;
  const auto half_bits = (std::bit_width(size - 1) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = index >> half_bits;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (Mix(HashCombine(seed, round) ^ right) & mask));
    }
    index = (left << half_bits) | right;
  } while (index >= size);
  return index;
}

}  // namespace tensorkeep::data
