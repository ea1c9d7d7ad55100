#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorkeep/version.h"

namespace tensorkeep::ps {

// What a shard holds, and what it has done since it recovered. The fields are read one by one, so
// they may differ by the calls in progress.
struct ShardStats {
  struct Tensor {
    std::string name;
    bool is_table = false;
    uint64_t blocks = 0;       // Rows, or slices.
    uint64_t bytes = 0;        // Of the weights and optimizer state of those in memory.
    uint64_t cold_blocks = 0;  // Those that are only in the spill directory.
  };

  // The versions between a push's read and its apply, for the pushes that name their read.
  struct Staleness {
    static constexpr std::array<int64_t, 14> kBounds = {0,  1,   2,   4,   8,    16,   32,
                                                        64, 128, 256, 512, 1024, 2048, 4096};

    // Each push counts once, at the first bound that it does not pass, or else in the last place.
    std::array<uint64_t, kBounds.size() + 1> counts = {};
    uint64_t sum = 0;
  };

  struct Log {
    uint64_t bytes = 0;  // What a recovery would replay.
    uint64_t limit = 0;  // From there on the shard asks for a checkpoint.
  };

  struct Spill {
    uint64_t lookups = 0;  // The ids of pulls, since the first row went to disk.
    uint64_t misses = 0;   // Those that had no row in memory.
    uint64_t disk_bytes = 0;
    uint64_t reads = 0;  // Ids that were looked up on disk.
    double read_seconds = 0;
  };

  Version version = 0;
  std::vector<Tensor> tensors;  // In order of name.
  uint64_t pushes_applied = 0;  // In sync mode a slot counts before its step has ended.
  uint64_t repeats_dropped = 0;
  uint64_t rows_pulled = 0;            // Of tables: the ids asked for.
  uint64_t rows_pushed = 0;            // Of tables: the distinct ids stepped, assigned or deleted.
  std::optional<Staleness> staleness;  // In async mode.
  std::optional<Log> log;
  uint64_t memory_budget = 0;  // 0: none.
  std::optional<Spill> spill;
};

}  // namespace tensorkeep::ps
