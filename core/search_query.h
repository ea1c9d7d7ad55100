#pragma once

#include <cstddef>
#include <vector>

#include "tensorkeep/search.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"

namespace tensorkeep {

// Bounds a query's values, its excluded ids, and the neighbours that it asks for in all.
inline constexpr size_t kMaxSearchSize = size_t{1} << 21;

absl::Status Validate(const SearchQuery& query, const TensorSpec& table);

inline bool IsNearer(const Neighbour& a, const Neighbour& b) {
  return a.score > b.score || (a.score == b.score && a.id < b.id);
}

// Leaves the nearest `k`, in order.
void KeepNearest(std::vector<Neighbour>& neighbours, size_t k);

}  // namespace tensorkeep
