#include "ps/move/inflow.h"

#include <absl/strings/str_cat.h>

#include "base/text.h"
#include "core/id_set.h"
#include "ps/cache/model_cache.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {

absl::Status Inflow::Take(const checkpoint::BlocksMoved& moved) {
  const base::MutexLock lock(order_.mutex);
  if (has_ended_) return absl::FailedPreconditionError("the move has ended");
  if (!memory_.CheckNotShort().ok()) {
    ReleaseMemory(model_, order_.frozen);
    TK_RETURN_IF_ERROR(memory_.CheckNotShort());
  }
  TK_RETURN_IF_ERROR(order_.journal.Append(moved));
  TK_ASSIGN_OR_RETURN(const TensorPtr tensor, FindOrMake(moved.spec, moved.generation));
  if (!tensor) return absl::OkStatus();
  for (const Operation& blocks : moved.blocks) {
    LocalTensor* const target =
        blocks.tensor == moved.spec.name ? tensor.get() : tensor->counters();
    if (target == nullptr) {
      return absl::InvalidArgumentError(base::Quote(moved.spec.name) + " has no counters");
    }
    TK_RETURN_IF_ERROR(Write(*target, blocks));
  }
  model_.meter().Measure(*tensor);
  return absl::OkStatus();
}

absl::Status Inflow::DropUpTo(const std::string& name, Generation generation) {
  TK_RETURN_IF_ERROR(ValidateGeneration(name, generation));
  if (generation <= model_.catalog().GenerationOf(name)) return absl::OkStatus();
  TK_RETURN_IF_ERROR(model_.catalog().CheckDrop(name));
  order_.declarations.Forget(name);
  model_.Drop(name, generation);
  return absl::OkStatus();
}

absl::StatusOr<TensorPtr> Inflow::FindOrMake(const TensorSpec& spec, Generation generation) {
  TK_RETURN_IF_ERROR(Validate(spec));
  TK_RETURN_IF_ERROR(DropUpTo(spec.name, generation));
  Catalog& catalog = model_.catalog();
  absl::StatusOr<TensorPtr> found = catalog.Find(spec.name, generation);
  if (found.ok()) return found;
  TK_ASSIGN_OR_RETURN(TensorPtr made, catalog.Make(spec));
  order_.declarations.Adopt(made, /*rate_may_change=*/false);
  return made;
}

absl::Status Inflow::Write(LocalTensor& tensor, const Operation& blocks) {
  const Catalog& catalog = model_.catalog();
  TK_ASSIGN_OR_RETURN(
      const std::vector<int64_t> ids,
      CheckIds(tensor.spec(), tensor.layout(), blocks.ids, catalog.shard(), catalog.shard_count()));
  if (blocks.kind == OperationKind::kDelete && tensor.spec().is_table()) {
    model_.ChangeInPlace([&] { dynamic_cast<Table&>(tensor).Erase(ids); });
    return absl::OkStatus();
  }
  if (blocks.values.size() != tensor.TotalBlockFloats(ids) * sizeof(float) ||
      !FindRepeats(ids).empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the blocks of ", base::Quote(tensor.spec().name), " do not fit their ids"));
  }
  const std::vector<float> values = blocks.values.ToVector<float>();
  model_.ChangeInPlace([&] { tensor.Overwrite(ids, values); });
  return absl::OkStatus();
}

absl::Status Inflow::Take(const checkpoint::MoveEnded& ended) {
  const checkpoint::Manifest& model = ended.model;
  for (const Receipt& receipt : ended.receipts.receipts) {
    TK_RETURN_IF_ERROR(Validate(receipt.id, model_.settings().mode));
  }
  const base::MutexLock lock(order_.mutex);
  if (has_ended_) return absl::OkStatus();
  TK_RETURN_IF_ERROR(order_.journal.Append(ended, model.version));
  TK_RETURN_IF_ERROR(AdoptTensors(model));
  order_.declarations.Replay(ended.rates);
  order_.streams.Restore(model.streams, /*with_leases=*/true);
  order_.sequencer->RestoreReceipts(ended.receipts);
  model_.ArriveAt(model.version);
  has_ended_ = true;
  return absl::OkStatus();
}

absl::Status Inflow::AdoptTensors(const checkpoint::Manifest& model) {
  for (const auto& [name, generation] : model.generations) {
    TK_RETURN_IF_ERROR(DropUpTo(name, generation));
  }
  for (const checkpoint::SavedTensor& saved : model.tensors) {
    const TensorSpec& spec = saved.spec;
    TK_ASSIGN_OR_RETURN(const TensorPtr tensor,
                        FindOrMake(spec, GenerationIn(model.generations, spec.name)));
    if (!tensor) return Catalog::DroppedError(spec.name);
    model_.ChangeInPlace([&] {
      tensor->set_step_count(saved.step_count);
      tensor->set_learning_rate(spec.optimizer.learning_rate);
    });
    model_.meter().Measure(*tensor);
  }
  // Its declaration had reached only some of the old shards, and its client will make it again.
  for (const TensorPtr& tensor : model_.catalog().All()) {
    const std::string& name = tensor->spec().name;
    if (model.IndexOf(name) || tensor->spec().is_table()) continue;
    order_.declarations.Forget(name);
    model_.meter().Forget(*tensor);
    model_.catalog().RemoveDense(name);
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::ps
