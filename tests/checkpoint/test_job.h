#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "checkpoint/blocks/reader.h"
#include "checkpoint/blocks/shard_writer.h"
#include "checkpoint/store/store.h"

namespace tensorkeep::checkpoint {

// A model as a plain map in block order: by partition, tensor and id.
using Blocks = std::map<std::tuple<int32_t, std::string, int64_t>, std::vector<float>>;

// A model that tests change by hand and save through real writers. Every tensor has one float of
// state for each weight.
class TestJob {
 public:
  // "bias" is dense, with `dense_elements`. "items" and "users" are tables of widths 2 and 4.
  TestJob(CheckpointStore store, int32_t shard_count, int64_t dense_elements = 3);

  const Blocks& blocks() const { return blocks_; }

  // Fills the block with value, value + 1, and so on.
  void Set(const std::string& tensor, int64_t id, float value);
  void Erase(const std::string& tensor, int64_t id);
  // Rows 0 to count - 1 of "users".
  void SetUsers(int64_t count, float value);

  // Saves every shard in two parts. Without `kind`, the writers choose.
  absl::StatusOr<Manifest> Save(Version version, std::optional<SaveKind> kind = std::nullopt);
  absl::Status SaveAndCommit(Version version, std::optional<SaveKind> kind = std::nullopt);

 private:
  const TensorSpec& SpecOf(const std::string& tensor) const;
  absl::StatusOr<ShardReport> SaveShard(int32_t shard, Version version,
                                        std::optional<SaveKind> kind);

  const CheckpointStore store_;
  const ClusterSettings settings_;
  const std::vector<TensorSpec> specs_;
  std::vector<std::unique_ptr<ShardWriter>> writers_;
  std::vector<Blocks> saved_;  // By shard: as of its last finished save.
  Blocks blocks_;
};

std::vector<float> ToFloats(BlockBytes bytes);

absl::StatusOr<Blocks> ReadBlocks(const CheckpointReader& reader,
                                  PartitionRange range = PartitionRange::All());
absl::StatusOr<Blocks> ReadBlocks(const CheckpointStore& store, Version version);

}  // namespace tensorkeep::checkpoint
