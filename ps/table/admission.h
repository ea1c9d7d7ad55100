#pragma once

#include <cstdint>

#include "ps/table/table.h"

namespace tensorkeep::ps {

// A table's admission counters are a table themselves: one weight for each id that waits, evicted
// by the same rules as rows. So they are frozen, saved and resharded as rows are.
TensorSpec CountersSpec(const TensorSpec& table);

// Counts one push for each id of `gradients` that `table` has no row for. Returns the gradients of
// the ids that have a row, or get one now.
BlockBatch Admit(const Table& table, Table& counters, const BlockBatch& gradients);

}  // namespace tensorkeep::ps
