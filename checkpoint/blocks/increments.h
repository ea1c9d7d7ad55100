#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/blocks/reader.h"

// What a shard has saved between two checkpoints.
namespace tensorkeep::checkpoint {

// If `after` is `before` and later increments, the SST files that it has added, oldest first. After
// a merge they have earlier increments too.
std::optional<std::vector<std::string>> AddedFiles(const ShardFiles& before,
                                                   const ShardFiles& after);

// Visits the newest state of each block in those files of a shard, in block order, and reads no
// other file. A deleted row has no bytes. A merge may drop a deletion, so compare the outcome with
// the manifest's counts.
absl::Status VisitAddedFiles(const CheckpointStore& store, const Manifest& manifest, int32_t shard,
                             std::span<const std::string> files, CheckpointReader::Visitor visit);

}  // namespace tensorkeep::checkpoint
