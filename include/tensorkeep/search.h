#pragma once

#include <cstdint>
#include <vector>

#include "tensorkeep/version.h"

namespace tensorkeep {

enum class Similarity : uint8_t {
  kInnerProduct,
  kCosine,  // 0 if either vector is all zeros.
};

// Asks for the `k` written rows of a table that are most similar to each of some vectors.
struct SearchQuery {
  std::vector<float> vectors;  // One after the other, each as wide as a row.
  int32_t k = 10;
  Similarity similarity = Similarity::kInnerProduct;
  // Ids to leave out: for all vectors, unless `excluded_counts` says how many belong to each.
  std::vector<int64_t> excluded;
  std::vector<uint32_t> excluded_counts;
};

struct Neighbour {
  int64_t id = 0;
  float score = 0;  // Computed in double precision, and rounded.

  bool operator==(const Neighbour&) const = default;
};

struct SearchResult {
  // For each vector: by falling score, and by rising id where scores are equal.
  std::vector<std::vector<Neighbour>> neighbours;
  Version version = 0;  // The lowest that was read.
};

}  // namespace tensorkeep
