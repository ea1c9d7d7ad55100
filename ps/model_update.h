#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/operation.h"
#include "core/status.h"
#include "ps/catalog.h"
#include "ps/tensor_store.h"

namespace tensorkeep {

// What an update does to one tensor: one optimizer step, then the edits in order.
struct TensorUpdate {
  struct Edit {
    OperationKind kind;  // An assignment or a deletion.
    BlockBatch batch;
  };

  template <class Visit>
  void ForEachBatch(const Visit& visit) const {
    if (gradient) visit(*gradient);
    for (const Edit& edit : edits) visit(edit.batch);
  }

  TensorStore* store = nullptr;
  std::optional<BlockBatch> gradient;
  std::optional<double> learning_rate;
  std::vector<Edit> edits;
  std::span<float> before_step;  // See TensorStore::Step.
};

// A checked change to one shard's part of the model, by tensor name. Applying it cannot fail.
using ModelUpdate = std::map<std::string, TensorUpdate>;

// Checks a push's operations and brings them into applicable form. Reads no weights, so it needs no
// lock and runs beside other pushes.
absl::StatusOr<ModelUpdate> CheckOperations(const Catalog& catalog,
                                            std::span<const Operation> operations);

// The same for a dense tensor's initial values, which must cover each of this shard's slices.
absl::StatusOr<BlockBatch> CheckInitialValues(const Catalog& catalog, TensorStore& store,
                                              std::span<const Operation> operations);

struct WeightedBatch {
  const BlockBatch* batch;
  float weight;
};

// The weighted sum by id. Each id's terms are added in the order given, so its bits do not depend
// on which other ids are present.
BlockBatch SumById(const BlockLayout& layout, std::span<const WeightedBatch> terms);

// Each learning rate is divided by `staleness`.
void ApplyUpdate(const ModelUpdate& update, int64_t staleness = 1);

std::vector<std::string> SteppedTensors(const ModelUpdate& update);

// The bytes of its ids and values.
size_t SizeOf(const ModelUpdate& update);

}  // namespace tensorkeep
