#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include "core/hash.h"
#include "tensorkeep/tensor_spec.h"

// The table and the batches of the standard step.
namespace tensorkeep::bench {

inline constexpr size_t kStandardRows = 10'000'000;
inline constexpr size_t kStandardBatch = 32'768;
inline constexpr size_t kStandardDim = 16;

inline TensorSpec StandardTable() {
  return TensorSpec::Table("standard", kStandardDim,
                           DefaultOptimizer(OptimizerKind::kAdagrad, 0.01));
}

// Scattered over all of int64.
inline int64_t IdOfRow(size_t row) { return static_cast<int64_t>(HashCombine(1, row)); }

inline std::vector<int64_t> IdsOfRows(size_t first, size_t count) {
  std::vector<int64_t> ids(count);
  for (size_t i = 0; i < count; ++i) ids[i] = IdOfRow(first + i);
  return ids;
}

// Drawn uniformly, with replacement.
inline std::vector<int64_t> DrawBatch(std::mt19937_64& random, size_t rows) {
  std::vector<int64_t> ids(kStandardBatch);
  for (int64_t& id : ids) id = IdOfRow(random() % rows);
  return ids;
}

}  // namespace tensorkeep::bench
