#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/floats.h"
#include "ps/model/model_update.h"
#include "ps/table/row_snapshot.h"

namespace tensorkeep::ps {

// Sync mode: the weights that the last step overwrote. A worker can die with its push on only some
// shards, and its replacement then reads the step's inputs from shards that have moved on.
// Thread-safe.
class PreviousVersion {
 public:
  // Saves what `update` is about to change, or has it do that as it is applied. So it is complete
  // only afterwards.
  explicit PreviousVersion(ModelUpdate& update);

  // Call these before the update evicts rows, or a table is dropped, and never beside Rewind.
  void KeepEvicted(const LocalTensor& table, std::span<const int64_t> ids);
  void Forget(const LocalTensor& tensor) { saved_.erase(&tensor); }

  // Turns the result of tensor.Read(ids, weights) into what it was before the update.
  void Rewind(const LocalTensor& tensor, std::span<const int64_t> ids,
              std::span<float> weights) const;
  // Takes a new snapshot of the table back to before the update.
  void Rewind(const Table& table, RowSnapshot& snapshot) const;

 private:
  struct Blocks {
    FloatBuffer weights;
    std::vector<int64_t> ids;
  };

  struct Saved {
    std::vector<Blocks> parts;  // Where two have an id, the first is right.
    // The ids that had no row. Unless it is set, those are the table's last created.
    std::optional<std::vector<int64_t>> absent = std::vector<int64_t>();
    // Nearly every step passes with no such read, so the first one builds this.
    std::once_flag indexed;
    absl::flat_hash_map<int64_t, const float*> weights_by_id;
  };

  // Returns the room for the blocks' old weights.
  std::span<float> Add(const LocalTensor& tensor, std::vector<int64_t> ids);

  absl::flat_hash_map<const LocalTensor*, std::unique_ptr<Saved>> saved_;
};

}  // namespace tensorkeep::ps
