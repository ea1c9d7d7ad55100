#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// These hashes decide where rows live and what they start as, so they are part of the stored
// format. Golden tests pin them.
namespace tensorkeep {

class Bytes;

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

// The same as for its bytes in one piece.
uint64_t HashPieces(const Bytes& bytes);

inline uint64_t HashText(std::string_view text, uint64_t seed = 0) {
  return HashBytes(std::as_bytes(std::span(text)), seed);
}

}  // namespace tensorkeep
