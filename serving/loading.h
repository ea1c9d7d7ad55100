#pragma once

#include <cstdint>
#include <stop_token>

#include "checkpoint/blocks/reader.h"
#include "serving/snapshot.h"
#include "tensorkeep/status.h"

namespace tensorkeep::serving {

// What it took to go from one snapshot to the next.
struct MoveReport {
  Version version = 0;
  int64_t blocks_read = 0;     // Rows, deletions and dense slices, from the checkpoint.
  int64_t blocks_changed = 0;  // The blocks that now take memory of their own.
  int64_t rows_removed = 0;    // From the tables that both versions have.
  bool is_on_disk = false;     // It does not fit in memory, so nothing was read.
};

struct LoadedSnapshot {
  Snapshot snapshot;
  MoveReport report;
};

// Loads a checkpoint beside `before`, which may be null, and stays readable whatever happens. Its
// tables must have dropped their other state. Of a shard that has only added increments since, it
// reads those alone; any other it reads whole, and compares. A request to `stop` is CANCELLED.
absl::StatusOr<LoadedSnapshot> LoadSnapshot(const checkpoint::CheckpointStore& store,
                                            const checkpoint::CheckpointReader& reader,
                                            const Snapshot* before, ps::BucketPool& pool,
                                            const std::stop_token& stop);

}  // namespace tensorkeep::serving
