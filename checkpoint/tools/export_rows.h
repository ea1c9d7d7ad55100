#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <span>
#include <string>

#include "checkpoint/tools/walk.h"

namespace tensorkeep::checkpoint {

struct ChangedRow {
  int64_t id = 0;
  bool deleted = false;
};

// Visits, by ascending id, the rows of a table that are new, gone, or differ in their weights. It
// holds a bounded number of ids from each partition.
absl::Status VisitChangedRows(PairWalk& walk, absl::FunctionRef<absl::Status(ChangedRow)> visit);

// As CheckpointReader::Lookup, for ascending `ids`. It is several times faster if they are a
// `range` that leaves out none of the table's rows between the first and the last.
absl::Status LookUpRows(const TensorView& table, std::span<const int64_t> ids, bool range,
                        absl::FunctionRef<void(size_t, BlockBytes)> found);

}  // namespace tensorkeep::checkpoint
