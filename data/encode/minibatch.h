#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tensorkeep::data {

// Encoded records, in compressed sparse row form. Record r has the features at positions
// [offsets[r], offsets[r + 1]) of `ids`, `values` and `fields`; it may have none.
struct Minibatch {
  size_t size() const { return labels.size(); }
  float weight(size_t record) const { return weights.empty() ? 1 : weights[record]; }

  std::vector<float> labels;   // 0 or 1 for a binary objective; standardized for regression.
  std::vector<float> weights;  // Their mean over the data set is 1. Empty: all are 1.
  std::vector<uint32_t> offsets = {0};
  std::vector<int64_t> ids;
  std::vector<float> values;     // 1 for a category or a bucket.
  std::vector<uint32_t> fields;  // Below the encoding's field count.
};

}  // namespace tensorkeep::data
