#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/operation.h"
#include "ps/model/catalog.h"
#include "ps/table/local_tensor.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// What an update does to one tensor: the presets, one optimizer step, then the other edits in
// order.
struct TensorUpdate {
  struct Edit {
    OperationKind kind;  // Any but a gradient.
    BlockBatch batch;
  };

  template <class Visit>
  void ForEachBatch(const Visit& visit) const {
    if (gradient) visit(*gradient);
    for (const Edit& edit : edits) visit(edit.batch);
  }

  // How many blocks the update steps or assigns, and so may create.
  size_t WrittenBlocks() const {
    size_t blocks = gradient ? gradient->ids.size() : 0;
    for (const Edit& edit : edits) {
      if (edit.kind != OperationKind::kDelete) blocks += edit.batch.ids.size();
    }
    return blocks;
  }

  TensorPtr tensor;
  std::optional<BlockBatch> gradient;
  std::optional<double> learning_rate;
  std::vector<Edit> edits;
  std::span<float> before_step;  // Unless empty, gets the stepped blocks' old weights.
};

// A checked change to one shard's part of the model, by tensor name. Applying it cannot fail.
using ModelUpdate = std::map<std::string, TensorUpdate>;

// Checks a push's operations and brings them into applicable form. Reads no weights, so it needs no
// lock and runs beside other pushes. What is for a dropped table is left out: refusing it would
// leave the push undecided for good, if another shard had taken it before the drop.
absl::StatusOr<ModelUpdate> CheckOperations(const Catalog& catalog,
                                            std::span<const Operation> operations);

// Checks a dense tensor's initial values, which must cover each of this shard's slices.
absl::StatusOr<BlockBatch> CheckInitialValues(const Catalog& catalog, const TensorPtr& tensor,
                                              std::span<const Operation> operations);

struct WeightedBatch {
  const BlockBatch* batch;
  float weight;
};

// The weighted sum by id. Each id's terms are added in the order given, so its bits do not depend
// on which other ids are present.
BlockBatch SumById(const BlockLayout& layout, std::span<const WeightedBatch> terms);

// Leaves out the tables that have been dropped since the update was checked.
void EraseDropped(ModelUpdate& update);

bool HasGradients(const ModelUpdate& update);
// The tensors that the update has gradients for, as a StreamMark names them.
std::vector<std::string> SteppedTensors(const ModelUpdate& update);
// An empty gradient for each tensor that a StreamMark names.
std::vector<Operation> EmptyGradients(std::span<const std::string> stepped);

// The most memory that the update's new rows can take.
size_t GrowthOf(const ModelUpdate& update);

// The most bytes of weights that the update can delete from disk.
size_t ColdDeletionBytesOf(const ModelUpdate& update);

// The bytes of the update's ids and values.
size_t SizeOf(const ModelUpdate& update);

}  // namespace tensorkeep::ps
