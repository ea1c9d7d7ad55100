#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.h"
#include "base/mutex.h"
#include "checkpoint/store/manifest.h"
#include "ps/read/view.h"
#include "serving/served_table.h"

namespace tensorkeep::serving {

// One checkpoint's weights in memory. It shares with the one before it all that has not changed.
// Constant, so thread-safe.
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

  checkpoint::Manifest manifest;
  std::vector<Tensor> tensors;  // In the manifest's order.
};

// The view keeps `in_use`, a reader's lock that stops the snapshot from being freed.
std::unique_ptr<ps::CheckpointView> ViewOf(const Snapshot& snapshot, base::ReaderHold in_use);

}  // namespace tensorkeep::serving
