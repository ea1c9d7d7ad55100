// The part of Shard that declares and drops its tensors.
#include "ps/shard.h"
#include "ps/table/dense_tensor.h"

namespace tensorkeep::ps {

absl::Status Shard::StageValues(uint64_t fingerprint, std::vector<Operation> values) {
  const std::lock_guard lock(order_);
  return declarations_.Stage(fingerprint, std::move(values), Committer());
}

absl::StatusOr<std::optional<uint64_t>> Shard::Declare(const TensorSpec& spec, uint64_t fingerprint,
                                                       Generation generation) {
  TK_RETURN_IF_ERROR(Validate(spec));
  const std::lock_guard lock(order_);
  TK_RETURN_IF_ERROR(DropUpTo(spec.name, generation));
  if (generation < catalog_.GenerationOf(spec.name)) return std::optional(fingerprint);
  if (!catalog_.Find(spec.name).ok()) {
    constexpr size_t kEmptyTableBytes = size_t{64} << 10;
    const size_t bytes =
        spec.is_table() ? kEmptyTableBytes : DenseTensor::BytesNeeded(spec, shard_count());
    TK_RETURN_IF_ERROR(memory_.CheckFits(bytes));
  }
  absl::StatusOr<std::optional<uint64_t>> winner;
  const auto declare = [&] { winner = declarations_.Declare(spec, fingerprint, Committer()); };
  if (declarations_.RateMayChange(spec.name)) {
    gate_.Advance(declare, /*versions=*/0);
  } else {
    declare();
  }
  // Its initial values have nowhere to be carried.
  if (!log_) declarations_.Confirm(spec.name, generation);
  MeasureTensor(spec.name);
  memory_.Measure();
  return winner;
}

void Shard::MeasureTensor(const std::string& name) {
  if (const auto store = catalog_.Find(name); store.ok()) meter_.Measure(**store);
}

absl::StatusOr<Shard::NameState> Shard::Drop(const std::string& table, Generation generation) {
  const std::lock_guard lock(order_);
  if (generation == 0) TK_RETURN_IF_ERROR(catalog_.CheckDrop(table));
  TK_RETURN_IF_ERROR(DropUpTo(table, generation));
  return NameState{catalog_.GenerationOf(table), catalog_.Find(table).ok()};
}

absl::Status Shard::DropUpTo(const std::string& table, Generation generation) {
  TK_RETURN_IF_ERROR(ValidateGeneration(table, generation));
  if (generation <= catalog_.GenerationOf(table)) return absl::OkStatus();
  TK_RETURN_IF_ERROR(catalog_.CheckDrop(table));
  TK_RETURN_IF_ERROR(Commit(checkpoint::TableDropped{table, generation}, 0));
  last_drop_ = gate_.current();
  declarations_.Forget(table);
  SharedStore dropped;  // Its memory is freed once readers have been let in again.
  const auto drop = [&] {
    dropped = catalog_.Drop(table, generation);
    if (dropped && previous_) previous_->Forget(*dropped);
  };
  gate_.Advance(drop, /*versions=*/0);
  if (dropped) meter_.Forget(*dropped);
  return absl::OkStatus();
}

}  // namespace tensorkeep::ps
