#pragma once

#include <span>

#include "checkpoint/store/reader.h"
#include "ps/table/tensor_store.h"

// From a checkpoint of any shard count into one shard's new stores.
namespace tensorkeep::ps {

// Weights, optimizer state, counters and step counts. `stores` has one for each of the manifest's
// tensors.
absl::Status LoadAll(const checkpoint::CheckpointReader& reader,
                     std::span<TensorStore* const> stores, int32_t shard, int32_t shard_count);

// The weights of the tensor with the store's name, kind and shape. False if there is none.
absl::StatusOr<bool> LoadWeights(const checkpoint::CheckpointReader& reader, TensorStore& store,
                                 int32_t shard, int32_t shard_count);

}  // namespace tensorkeep::ps
