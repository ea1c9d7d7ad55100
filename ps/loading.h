#pragma once

#include <span>

#include "checkpoint/reader.h"
#include "ps/tensor_store.h"

// From a checkpoint of any shard count into one shard's new stores.
namespace tensorkeep {

// Weights, optimizer state, counters and step counts. `stores` has one for each of the manifest's
// tensors.
absl::Status LoadAll(const CheckpointReader& reader, std::span<TensorStore* const> stores,
                     int32_t shard, int32_t shard_count);

// The weights of the tensor with the store's name, kind and shape. False if there is none.
absl::StatusOr<bool> LoadWeights(const CheckpointReader& reader, TensorStore& store, int32_t shard,
                                 int32_t shard_count);

}  // namespace tensorkeep
