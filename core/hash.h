#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"

// These hashes decide where rows live and what they start as, so they are part of the stored
// format. Golden tests pin them.
namespace tensorkeep {

inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15ULL;

// SplitMix64's output function: a bijection in which every input bit affects every output bit.
constexpr uint64_t Mix(uint64_t x) {
  x += kGoldenGamma;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

constexpr uint64_t HashId(int64_t id) { return Mix(static_cast<uint64_t>(id)); }

constexpr uint64_t HashCombine(uint64_t seed, uint64_t value) { return Mix(Mix(seed) ^ value); }

// XXH3, 64 bits.
uint64_t HashBytes(std::span<const std::byte> bytes, uint64_t seed = 0);

// Does not depend on how the bytes are cut into pieces.
uint64_t HashPieces(const base::Bytes& bytes);

inline uint64_t HashText(std::string_view text, uint64_t seed = 0) {
  return HashBytes(std::as_bytes(std::span(text)), seed);
}

// A model's digest is the sum of this over its rows and dense slices, so no order or sharding
// changes it. It covers weights, not optimizer state. `name_hash` is HashText of the tensor's name.
inline uint64_t BlockDigest(uint64_t name_hash, int64_t id, std::span<const std::byte> weights) {
  return HashBytes(weights, HashCombine(name_hash, static_cast<uint64_t>(id)));
}

// With the scheme's name before it.
std::string FormatDigest(uint64_t sum);

}  // namespace tensorkeep
