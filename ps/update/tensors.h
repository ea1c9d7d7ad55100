#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ps/memory/memory_budget.h"
#include "ps/model/live_model.h"
#include "ps/update/order.h"

namespace tensorkeep::ps {

// Declares and drops a shard's tensors. A drop moves a name on to its next generation. Thread-safe.
class Tensors {
 public:
  struct NameState {
    Generation generation = 0;
    bool has_table = false;
  };

  Tensors(LiveModel& model, UpdateOrder& order, MemoryBudget& memory)
      : model_(model), order_(order), memory_(memory) {}

  // Keeps a dense tensor's initial values for a declaration with this fingerprint.
  absl::Status Upload(uint64_t fingerprint, std::vector<Operation> values);

  // Returns the fingerprint of the declaration that has won, or nothing if the tensor is new and
  // its values have not been uploaded. A later `generation` than the name's drops its table first;
  // with an earlier one the declaration counts as made before that drop.
  absl::StatusOr<std::optional<uint64_t>> Declare(const TensorSpec& spec, uint64_t fingerprint,
                                                  Generation generation = 0);

  // Moves the name on to `generation`, unless it is that far, and drops the table that had it.
  absl::StatusOr<NameState> Drop(const std::string& table, Generation generation);

  // Repeats a logged change.
  absl::Status Replay(const checkpoint::TensorDeclared& declared);
  void Replay(const checkpoint::RatesOpen& open);

 private:
  absl::Status DropUpTo(const std::string& table, Generation generation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);
  // Does nothing if no tensor has the name.
  void Measure(const std::string& name) ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex);

  LiveModel& model_;
  UpdateOrder& order_;
  MemoryBudget& memory_;
};

}  // namespace tensorkeep::ps
