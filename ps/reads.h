#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/tensor_spec.h"
#include "core/version.h"

// What a shard's reads ask for and return, whether live or from a checkpoint.
namespace tensorkeep {

// Rows or slices of one tensor.
struct ReadBlocks {
  std::string tensor;
  Bytes ids;                     // int64. Left out of a pull's result for a table.
  std::vector<uint64_t> stamps;  // Dense only. A slice whose stamp is current is not returned.
  Bytes values;                  // In a result.
  Precision precision = Precision::kFloat32;
  std::vector<uint32_t> bag_sizes;  // Unless empty, the result has the sum of each bag of ids.
};

struct PullResult {
  Version version = 0;
  std::vector<ReadBlocks> blocks;
};

// A place in a scan, which goes through partitions in order, and through each by ascending id.
struct ScanCursor {
  int32_t partition = 0;
  std::optional<int64_t> after_id;
};

struct ScanPage {
  Version version = 0;
  ReadBlocks rows;
  std::optional<ScanCursor> next;
};

enum class Detail : uint8_t { kSpecs, kCounts, kDigests };  // Each includes those before it.

struct ShardDescription {
  struct Tensor {
    TensorSpec spec;
    size_t blocks = 0;
    int64_t steps = 0;
    uint64_t digest = 0;
  };

  Version version = 0;
  std::vector<Tensor> tensors;
};

}  // namespace tensorkeep
