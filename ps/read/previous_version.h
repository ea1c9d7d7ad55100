#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "core/floats.h"
#include "ps/update/model_update.h"

namespace tensorkeep::ps {

// Sync mode: the weights that the last step overwrote. A worker can die with its push on only some
// shards, and its replacement then reads the step's inputs from shards that have moved on.
// Thread-safe.
class PreviousVersion {
 public:
  // Saves what `update` is about to change, or has it do that as it is applied. So it is complete
  // only afterwards.
  explicit PreviousVersion(ModelUpdate& update);

  // Before the update evicts these rows, or the store is dropped. Not in parallel with other calls.
  void KeepEvicted(const TensorStore& table, std::span<const int64_t> ids);
  void Forget(const TensorStore& store) { saved_.erase(&store); }

  // Turns the result of store.Read(ids, weights) into what it was before the update.
  void Rewind(const TensorStore& store, std::span<const int64_t> ids,
              std::span<float> weights) const;

 private:
  struct Blocks {
    FloatBuffer weights;
    std::vector<int64_t> ids;
  };

  struct Saved {
    std::vector<Blocks> parts;  // Where two have an id, the first is right.
    // Nearly every step passes with no such read, so the first one builds this.
    std::once_flag indexed;
    absl::flat_hash_map<int64_t, const float*> weights_by_id;
  };

  // Returns the room for their weights.
  std::span<float> Add(const TensorStore& store, std::vector<int64_t> ids);

  absl::flat_hash_map<const TensorStore*, std::unique_ptr<Saved>> saved_;
};

}  // namespace tensorkeep::ps
