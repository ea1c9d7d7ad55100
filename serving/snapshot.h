#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "checkpoint/store/manifest.h"
#include "ps/read/reads.h"
#include "serving/served_table.h"

namespace tensorkeep::serving {

// One checkpoint's weights in memory. It shares with the one before it all that has not changed.
// Constant, so thread-safe. Arguments have been checked against the manifest.
struct Snapshot {
  struct Slice {
    std::vector<float> weights;
    uint64_t stamp = 0;  // No other weights of this slice have had it, in any process.
  };

  struct Tensor {
    std::shared_ptr<ServedTable> table;  // Null for a dense tensor.
    ServedTable::Revision revision = 0;
    std::vector<std::shared_ptr<const Slice>> slices;
  };

  // `tensor` is an index into the manifest's tensors.
  base::Bytes Read(size_t tensor, std::span<const int64_t> ids) const;
  ps::ScanPage Scan(size_t table, ps::ScanCursor cursor, size_t limit) const;
  uint64_t Digest(size_t tensor) const;

  checkpoint::Manifest manifest;
  std::vector<Tensor> tensors;  // In the manifest's order.
};

}  // namespace tensorkeep::serving
