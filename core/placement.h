#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/hash.h"
#include "tensorkeep/tensor_spec.h"

// Which shard holds what. All of it is part of the wire contract and of the stored format.
namespace tensorkeep {

inline constexpr int kPartitionBits = 10;
// Also the most shards that a job can have.
inline constexpr int32_t kPartitionCount = 1 << kPartitionBits;
inline constexpr size_t kMaxSliceElements = 1 << 16;

constexpr int32_t PartitionOfHash(uint64_t hash) {
  return static_cast<int32_t>(hash >> (64 - kPartitionBits));
}

// Each shard has one run of consecutive partitions.
constexpr int32_t ShardOfPartition(int32_t partition, int32_t shard_count) {
  return (partition * shard_count) >> kPartitionBits;
}

constexpr int32_t ShardOfId(int64_t id, int32_t shard_count) {
  return ShardOfPartition(PartitionOfHash(HashId(id)), shard_count);
}

// How a tensor is cut into blocks, each with an id. A table's blocks are its rows. A dense tensor's
// are slices of its flattened elements, numbered from 0 and cut alike on any number of shards.
class BlockLayout {
 public:
  // `spec` must be valid.
  explicit BlockLayout(const TensorSpec& spec);

  // In floats. Only a dense tensor's last slice may be narrower.
  size_t width() const { return width_; }
  size_t WidthOf(int64_t id) const { return id == slice_count_ - 1 ? last_width_ : width_; }
  size_t TotalWidth(std::span<const int64_t> ids) const;

  int32_t ShardOf(int64_t id, int32_t shard_count) const;

  // Dense tensors only.
  int64_t slice_count() const { return slice_count_; }
  size_t row_length() const { return row_length_; }  // What row-wise Adagrad averages over.
  std::vector<int64_t> SlicesOf(int32_t shard, int32_t shard_count) const;

 private:
  size_t width_;
  size_t last_width_;
  size_t row_length_ = 1;
  int64_t slice_count_ = 0;  // 0 for a table.
  uint32_t first_shard_hash_ = 0;
};

}  // namespace tensorkeep
