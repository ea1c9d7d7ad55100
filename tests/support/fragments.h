#pragma once

#include <random>
#include <string>

#include "base/bytes.h"

namespace tensorkeep {

// The same bytes in separately allocated pieces of random sizes, as a network might deliver them.
inline base::Bytes Fragmented(const base::Bytes& bytes, std::mt19937_64& random,
                              size_t longest_piece = 23) {
  const std::string all = bytes.ToString();
  base::Bytes pieces;
  while (pieces.size() < all.size()) {
    pieces.Append(base::Bytes(all.substr(pieces.size(), 1 + (random() % longest_piece))));
  }
  return pieces;
}

}  // namespace tensorkeep
