#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/placement.h"

// A block is a table's row or a dense tensor's slice. A checkpoint orders blocks by partition, then
// by the bytes of the tensor's name, then by id.
namespace tensorkeep::checkpoint {

// Float32 weights, then optimizer state. Not aligned.
using BlockBytes = std::span<const std::byte>;

// A table's admission counters lie under its name with this after it. Each is a float32 count, then
// the int64 version that last pushed its id.
inline constexpr std::string_view kCountersSuffix = "/counters";
inline constexpr size_t kCounterBytes = sizeof(float) + sizeof(int64_t);

inline std::string CountersName(const std::string& table) {
  return table + std::string(kCountersSuffix);
}

inline constexpr int64_t kFirstId = INT64_MIN;

// Holds every dense slice, and sorts first.
inline constexpr int32_t kDensePartition = -1;

constexpr int32_t PartitionOfRow(int64_t id) { return PartitionOfHash(HashId(id)); }

// The partitions [begin, end).
struct PartitionRange {
  static constexpr PartitionRange All() { return {kDensePartition, kPartitionCount}; }
  static constexpr PartitionRange Dense() { return {kDensePartition, 0}; }
  // Those that hold a shard's rows.
  static constexpr PartitionRange OfShard(int32_t shard, int32_t shard_count) {
    const auto first = [&](int32_t s) {
      return ((s * kPartitionCount) + shard_count - 1) / shard_count;
    };
    return {first(shard), first(shard + 1)};
  }

  int32_t begin = 0;
  int32_t end = 0;
};

}  // namespace tensorkeep::checkpoint
