#pragma once

#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <limits>
#include <tuple>
#include <vector>

#include "python/bridge.h"
#include "tensorkeep/search.h"

namespace tensorkeep::python {

// The vectors, k, whether the score is the cosine, the excluded ids, and their counts.
using QueryFields =
    std::tuple<Array<const float>, int32_t, bool, Array<const int64_t>, Array<const uint32_t>>;

inline SearchQuery ToQuery(const QueryFields& fields) {
  const auto& [vectors, k, cosine, excluded, counts] = fields;
  const auto copy = [](const auto& array) {
    return std::vector(array.data(), array.data() + array.size());
  };
  return {copy(vectors), k, cosine ? Similarity::kCosine : Similarity::kInnerProduct,
          copy(excluded), copy(counts)};
}

// The ids, the scores, and how many each query has. Shorter lists are padded to the longest.
inline nb::tuple ToArrays(const std::vector<std::vector<Neighbour>>& found) {
  size_t longest = 0;
  for (const std::vector<Neighbour>& neighbours : found)
    longest = std::max(longest, neighbours.size());
  std::vector<int64_t> ids(found.size() * longest, -1);
  std::vector<float> scores(ids.size(), -std::numeric_limits<float>::infinity());
  for (size_t query = 0; query < found.size(); ++query) {
    for (size_t i = 0; i < found[query].size(); ++i) {
      ids[(query * longest) + i] = found[query][i].id;
      scores[(query * longest) + i] = found[query][i].score;
    }
  }
  return nb::make_tuple(ToNumpy(std::move(ids)), ToNumpy(std::move(scores)), longest);
}

}  // namespace tensorkeep::python
