#include "ps/model/model_update.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <atomic>
#include <iterator>

#include "base/loops.h"
#include "base/parallel.h"
#include "base/text.h"
#include "core/bags.h"
#include "core/floats.h"
#include "core/id_set.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

// Calls combine(block, weight, values) for each term's blocks in order. block_at(i) is where the
// i-th of all those is merged.
template <class BlockAt, class Combine>
void CombineBlocks(std::span<const WeightedBatch> terms, const BlockAt& block_at,
                   const Combine& combine) {
  std::vector<std::byte> scratch;
  size_t next = 0;
  for (const WeightedBatch& term : terms) {
    base::BytesReader reader(term.batch->values);
    for (const size_t end = next + term.batch->ids.size(); next < end; ++next) {
      const std::span<float> block = block_at(next);
      combine(block, term.weight, reader.View(block.size_bytes(), scratch));
    }
  }
}

// Lays out one block for each distinct id of `terms`, zeroed, and combines their blocks into it.
template <class Combine>
[[gnu::flatten]] BlockBatch MergeById(const BlockLayout& layout,
                                      std::span<const WeightedBatch> terms,
                                      const Combine& combine) {
  std::vector<int64_t> all_ids;
  for (const WeightedBatch& term : terms) {
    all_ids.insert(all_ids.end(), term.batch->ids.begin(), term.batch->ids.end());
  }
  const DistinctIds distinct(all_ids);
  const std::span<const uint32_t> places = distinct.positions();
  std::vector<float> merged(layout.TotalWidth(distinct.ids()));
  if (layout.slice_count() == 0) {
    base::WithConstantWidth(layout.width(), [&](auto width) {
      const auto row_at = [&](size_t i) {
        return std::span<float>(&merged[places[i] * width], size_t{width});
      };
      CombineBlocks(terms, row_at, combine);
    });
  } else {
    std::vector<size_t> offsets = {0};
    for (const int64_t id : distinct.ids()) offsets.push_back(offsets.back() + layout.WidthOf(id));
    const auto slice_at = [&](size_t i) {
      return std::span(&merged[offsets[places[i]]], layout.WidthOf(all_ids[i]));
    };
    CombineBlocks(terms, slice_at, combine);
  }
  return {{distinct.ids().begin(), distinct.ids().end()}, base::Bytes::Own(std::move(merged))};
}

struct Inspection {
  std::atomic<bool> finite = true;
  bool has_repeats = false;
};

// Reads all of a batch, in parallel: one task takes the ids, and the others runs of the values.
void Inspect(const BlockBatch& batch, Inspection& result) {
  constexpr size_t kRunBytes = 256 << 10;
  const size_t size = batch.values.size();
  const size_t tasks = 1 + ((size + kRunBytes - 1) / kRunBytes);
  base::ParallelFor(tasks, size > kRunBytes ? 1 : tasks, [&](size_t begin, size_t end) {
    for (size_t task = begin; task < end; ++task) {
      if (task == 0) {
        result.has_repeats = !FindRepeats(batch.ids).empty();
        continue;
      }
      const size_t offset = (task - 1) * kRunBytes;
      if (!AllFinite(batch.values.Slice(offset, std::min(kRunBytes, size - offset)))) {
        result.finite = false;
      }
    }
  });
}

// Refuses values that are not finite, and merges repeated ids, which our client does not send.
absl::Status Normalize(const LocalTensor& tensor, OperationKind kind, BlockBatch& batch) {
  TK_RETURN_IF_ERROR(CheckIdCount(tensor.spec().name, batch.ids.size()));
  Inspection inspection;
  Inspect(batch, inspection);
  if (!inspection.finite) return NotFiniteError(tensor.spec().name, kind);
  if (!inspection.has_repeats) return absl::OkStatus();
  const WeightedBatch term{&batch, 1};
  if (kind == OperationKind::kGradient) {
    batch = SumById(tensor.layout(), {&term, 1});
    if (!AllFinite(batch.values)) return NotFiniteError(tensor.spec().name, kind);
  } else if (kind != OperationKind::kDelete) {
    batch = MergeById(tensor.layout(), {&term, 1},
                      [](std::span<float> block, float /*weight*/, const std::byte* values) {
                        CopyFloats(block.data(), values, block.size());
                      });
  } else {
    const DistinctIds distinct(batch.ids);
    batch.ids.assign(distinct.ids().begin(), distinct.ids().end());
  }
  return absl::OkStatus();
}

absl::Status CheckShape(const LocalTensor& tensor, const Operation& operation,
                        std::span<const int64_t> ids) {
  const TensorSpec& spec = tensor.spec();
  if (operation.kind == OperationKind::kDelete && !spec.is_table()) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(spec.name), " is a dense tensor, so it has no rows to delete"));
  }
  size_t floats = operation.kind == OperationKind::kDelete ? 0 : tensor.layout().TotalWidth(ids);
  if (!operation.bag_sizes.empty()) {
    if (operation.kind != OperationKind::kGradient) {
      return absl::InvalidArgumentError(absl::StrCat("the ", OperationName(operation.kind), " for ",
                                                     base::Quote(spec.name),
                                                     " has bags, as only a gradient may"));
    }
    TK_RETURN_IF_ERROR(CheckBags(spec, ids.size(), operation.bag_sizes));
    floats = operation.bag_sizes.size() * spec.elements();
  }
  const size_t needed = floats * BytesPerValue(operation.precision);
  if (operation.values.size() != needed) {
    return absl::InvalidArgumentError(
        absl::StrCat("the ", OperationName(operation.kind), " for ", base::Quote(spec.name),
                     " of shape ", ShapeToString(spec.shape), " has ", operation.values.size(),
                     " bytes of values, but its ", ids.size(), " ids need ", needed));
  }
  return absl::OkStatus();
}

// Where an operation's blocks go. A large one arrives in parts, which join up again here.
BlockBatch& BatchFor(OperationKind kind, TensorUpdate& update) {
  if (kind == OperationKind::kGradient) {
    return update.gradient ? *update.gradient : update.gradient.emplace();
  }
  if (update.edits.empty() || update.edits.back().kind != kind) update.edits.push_back({kind});
  return update.edits.back().batch;
}

// Adds an operation to its tensor's update. Once a gradient has bags, `bag_sizes` covers all of it:
// an id outside them counts as a bag of its own.
absl::Status CheckOperation(const Catalog& catalog, const Operation& operation,
                            TensorUpdate& update, std::vector<uint32_t>& bag_sizes) {
  const LocalTensor& tensor = *update.tensor;
  TK_ASSIGN_OR_RETURN(std::vector<int64_t> ids,
                      CheckIds(tensor.spec(), tensor.layout(), operation.ids, catalog.shard(),
                               catalog.shard_count()));
  TK_RETURN_IF_ERROR(CheckShape(tensor, operation, ids));
  if (operation.learning_rate) {
    TK_RETURN_IF_ERROR(CheckLearningRate(operation.tensor, *operation.learning_rate));
    if (operation.kind != OperationKind::kGradient ||
        update.learning_rate.value_or(*operation.learning_rate) != *operation.learning_rate) {
      return absl::InvalidArgumentError(absl::StrCat("a push may give ",
                                                     base::Quote(operation.tensor),
                                                     " one learning rate, with its gradient"));
    }
    update.learning_rate = operation.learning_rate;
  }
  BlockBatch& batch = BatchFor(operation.kind, update);
  if (!operation.bag_sizes.empty()) {
    if (bag_sizes.empty()) bag_sizes.assign(batch.ids.size(), 1);
    bag_sizes.insert(bag_sizes.end(), operation.bag_sizes.begin(), operation.bag_sizes.end());
  } else if (!bag_sizes.empty() && operation.kind == OperationKind::kGradient) {
    bag_sizes.insert(bag_sizes.end(), ids.size(), 1);
  }
  if (batch.ids.empty()) {
    batch.ids = std::move(ids);
  } else {
    std::ranges::copy(ids, std::back_inserter(batch.ids));
  }
  batch.values.Append(ToFloat32(operation.values, operation.precision, operation.scale));
  return absl::OkStatus();
}

absl::Status SpreadBags(const LocalTensor& tensor, std::span<const uint32_t> bag_sizes,
                        BlockBatch& gradient) {
  TK_RETURN_IF_ERROR(CheckIdCount(tensor.spec().name, gradient.ids.size()));
  const std::vector<float> terms = gradient.values.ToVector<float>();
  const bool surely_finite = SumsStayFinite(terms, gradient.ids.size());
  RowsById spread = SpreadOverIds(gradient.ids, bag_sizes, terms);
  gradient = {std::move(spread.ids), std::move(spread.values).Share()};
  if (surely_finite || (AllFinite(std::as_bytes(std::span(terms))) && AllFinite(gradient.values))) {
    return absl::OkStatus();
  }
  return NotFiniteError(tensor.spec().name, OperationKind::kGradient);
}

absl::Status CheckTensor(const Catalog& catalog, std::span<const Operation* const> operations,
                         TensorUpdate& update) {
  std::vector<uint32_t> bag_sizes;
  for (const Operation* operation : operations) {
    TK_RETURN_IF_ERROR(CheckOperation(catalog, *operation, update, bag_sizes));
  }
  if (!bag_sizes.empty()) {
    TK_RETURN_IF_ERROR(SpreadBags(*update.tensor, bag_sizes, *update.gradient));
  } else if (update.gradient) {
    TK_RETURN_IF_ERROR(Normalize(*update.tensor, OperationKind::kGradient, *update.gradient));
  }
  for (TensorUpdate::Edit& edit : update.edits) {
    TK_RETURN_IF_ERROR(Normalize(*update.tensor, edit.kind, edit.batch));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<BlockBatch> CheckInitialValues(const Catalog& catalog, const TensorPtr& tensor,
                                              std::span<const Operation> operations) {
  TensorUpdate update{.tensor = tensor};
  std::vector<uint32_t> no_bags;
  for (const Operation& operation : operations) {
    TK_RETURN_IF_ERROR(CheckOperation(catalog, operation, update, no_bags));
  }
  BlockBatch values = std::move(BatchFor(OperationKind::kAssign, update));
  TK_RETURN_IF_ERROR(Normalize(*tensor, OperationKind::kAssign, values));
  if (tensor->spec().is_table() || values.ids.size() != tensor->block_count()) {
    return absl::InvalidArgumentError(absl::StrCat("the initial values for ",
                                                   base::Quote(tensor->spec().name),
                                                   " must assign each slice of a dense tensor"));
  }
  return values;
}

absl::StatusOr<ModelUpdate> CheckOperations(const Catalog& catalog,
                                            std::span<const Operation> operations) {
  ModelUpdate update;
  std::map<TensorUpdate*, std::vector<const Operation*>> by_tensor;
  size_t bytes = 0;
  size_t spread_bytes = 0;
  for (const Operation& operation : operations) {
    TK_ASSIGN_OR_RETURN(TensorPtr tensor, catalog.Find(operation.tensor, operation.generation));
    if (!tensor) continue;
    TensorUpdate& part = update[operation.tensor];
    if (part.tensor && part.tensor != tensor) {
      return absl::InvalidArgumentError(
          absl::StrCat("a push has blocks for two generations of ", base::Quote(operation.tensor)));
    }
    part.tensor = std::move(tensor);
    by_tensor[&part].push_back(&operation);
    bytes += operation.ids.size() + operation.values.size();
    if (operation.bag_sizes.empty()) continue;
    spread_bytes +=
        operation.ids.size() / sizeof(int64_t) * part.tensor->layout().width() * sizeof(float);
  }
  if (spread_bytes > kMaxSpreadBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a push's bags may stand for ", kMaxSpreadBytes >> 20,
                     " MiB of rows on one shard; send a gradient for each id instead"));
  }
  std::vector<TensorUpdate*> parts;
  parts.reserve(update.size());
  for (auto& [name, part] : update) parts.push_back(&part);
  std::vector<absl::Status> results(parts.size());
  base::ForEachTensor(parts.size(), bytes, [&](size_t i) {
    results[i] = CheckTensor(catalog, by_tensor.at(parts[i]), *parts[i]);
  });
  for (const absl::Status& result : results) TK_RETURN_IF_ERROR(result);
  return update;
}

BlockBatch SumById(const BlockLayout& layout, std::span<const WeightedBatch> terms) {
  return MergeById(layout, terms, [](std::span<float> sum, float weight, const std::byte* values) {
    AddScaled(sum, weight, values);
  });
}

void EraseDropped(ModelUpdate& update) {
  std::erase_if(update, [](const auto& part) { return part.second.tensor->dropped(); });
}

bool HasGradients(const ModelUpdate& update) {
  return std::ranges::any_of(update,
                             [](const auto& part) { return part.second.gradient.has_value(); });
}

std::vector<std::string> SteppedTensors(const ModelUpdate& update) {
  std::vector<std::string> names;
  for (const auto& [name, part] : update) {
    if (!part.gradient) continue;
    const Generation generation = part.tensor->generation();
    names.push_back(generation == 0 ? name : absl::StrCat(name, "/", generation));
  }
  return names;
}

std::vector<Operation> EmptyGradients(std::span<const std::string> stepped) {
  std::vector<Operation> gradients;
  for (const std::string& name : stepped) {
    Operation& gradient = gradients.emplace_back(Operation{.tensor = name});
    const size_t slash = name.find('/');
    if (slash != std::string::npos &&
        absl::SimpleAtoi(name.substr(slash + 1), &gradient.generation)) {
      gradient.tensor.resize(slash);
    }
  }
  return gradients;
}

size_t GrowthOf(const ModelUpdate& update) {
  constexpr size_t kBytesBesideARow = 48;  // In the index, and among the ages.
  size_t bytes = 0;
  for (const auto& [name, part] : update) {
    if (!part.tensor->spec().is_table()) continue;
    bytes += part.WrittenBlocks() * (part.tensor->block_memory() + kBytesBesideARow);
  }
  return bytes;
}

size_t ColdDeletionBytesOf(const ModelUpdate& update) {
  size_t bytes = 0;
  for (const auto& [name, part] : update) {
    size_t named = 0;
    part.ForEachBatch([&](const BlockBatch& batch) { named += batch.ids.size(); });
    const LocalTensor& tensor = *part.tensor;
    const size_t cold = tensor.block_count() - tensor.blocks_in_memory();
    bytes += std::min(named - part.WrittenBlocks(), cold) * tensor.layout().width() * sizeof(float);
  }
  return bytes;
}

size_t SizeOf(const ModelUpdate& update) {
  size_t size = 0;
  for (const auto& [name, part] : update) {
    part.ForEachBatch([&](const BlockBatch& batch) {
      size += (batch.ids.size() * sizeof(int64_t)) + batch.values.size();
    });
  }
  return size;
}

}  // namespace tensorkeep::ps
