#pragma once

#include <span>

#include "checkpoint/blocks/reader.h"
#include "checkpoint/store/store.h"
#include "ps/shard.h"
#include "ps/table/local_tensor.h"

// Brings a new shard to a checkpoint, which may have any shard count. After an error, drop the
// shard.
namespace tensorkeep::ps {

// From the checkpoint that an incarnation starts with.
absl::Status RestoreOrigin(Shard& shard, const checkpoint::CheckpointStore& from, Version version,
                           checkpoint::RestoreOptions::Kind kind);

// From a checkpoint of the shard's own incarnation, whose leases still hold.
absl::Status RestoreBase(Shard& shard, const checkpoint::CheckpointStore& from, Version version);

// Assigns `tensor` the saved weights that have its name, kind and shape. False if there is none.
absl::StatusOr<bool> LoadWeights(const checkpoint::CheckpointReader& reader, LocalTensor& tensor,
                                 int32_t shard, int32_t shard_count);

}  // namespace tensorkeep::ps
