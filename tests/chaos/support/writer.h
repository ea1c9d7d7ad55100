#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "core/placement.h"
#include "tensorkeep/client.h"

// The model of the chaos tests' writers. Each push adds 1 to all of a large table, and to a mark of
// its own on each shard.
namespace tensorkeep::chaos::writer {

inline constexpr int32_t kShards = 3;
inline constexpr int64_t kRows = 16384;
inline constexpr int64_t kWidth = 128;  // So a push takes 8 MiB.

inline TensorSpec BulkSpec() { return TensorSpec::Table("bulk", kWidth, {.learning_rate = 1}); }
inline TensorSpec MarksSpec() { return TensorSpec::Table("marks", 1, {.learning_rate = 1}); }

inline std::vector<int64_t> BulkIds() {
  std::vector<int64_t> ids(kRows);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

// `life` counts the writers' processes.
inline std::vector<int64_t> MarkIds(int64_t life, int64_t push) {
  std::vector<int64_t> ids;
  for (int64_t id = (life << 40) + (push << 16); std::ssize(ids) < kShards; ++id) {
    if (ShardOfId(id, kShards) == std::ssize(ids)) ids.push_back(id);
  }
  return ids;
}

}  // namespace tensorkeep::chaos::writer
