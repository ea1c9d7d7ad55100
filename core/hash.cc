#include "core/hash.h"

#define XXH_STATIC_LINKING_ONLY  // For a hash's state on the stack.
#include <xxhash.h>
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>  // The same hash, on the widest vectors that the CPU has.
#endif

#include <absl/strings/str_format.h>

#include "base/bytes.h"

namespace tensorkeep {

uint64_t HashBytes(std::span<const std::byte> bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t HashPieces(const base::Bytes& bytes) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  for (const base::Bytes::Piece& piece : bytes.pieces()) {
    XXH3_64bits_update(&state, piece.data.data(), piece.data.size());
  }
  return XXH3_64bits_digest(&state);
}

std::string FormatDigest(uint64_t sum) { return absl::StrFormat("xxh3sum1:%016x", sum); }

}  // namespace tensorkeep
