#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/store/store.h"
#include "checkpoint/tools/progress.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

struct LargestChange {
  double size = 0;  // Of one weight. Infinite if either value is not finite.
  int64_t at = 0;   // A row's id, or an index into the flattened dense tensor.
};

struct TensorDiff {
  bool same() const;

  std::string name;
  bool is_table = false;
  // Absent in a version that lacks the tensor.
  std::optional<int64_t> steps_before;
  std::optional<int64_t> steps_after;
  std::vector<SpecDifference> spec;

  // These count a table's rows, or a dense tensor's elements. If the two versions cut the tensor
  // into blocks differently, as for another shape, all were removed and added.
  int64_t added = 0;
  int64_t removed = 0;
  int64_t changed = 0;  // In the bits of their weights.
  int64_t unchanged = 0;
  std::optional<LargestChange> largest;
  bool state_changed = false;  // The optimizer's, in a block that both versions have.
};

// Compares every tensor of either version, by name, in bounded memory. Pins both.
absl::StatusOr<std::vector<TensorDiff>> DiffCheckpoints(const CheckpointStore& store,
                                                        Version before, Version after,
                                                        const ReadProgress& progress = {});

}  // namespace tensorkeep::checkpoint
