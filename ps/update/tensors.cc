#include "ps/update/tensors.h"

#include <utility>

#include "ps/table/dense_tensor.h"

namespace tensorkeep::ps {

absl::Status Tensors::Upload(uint64_t fingerprint, std::vector<Operation> values) {
  const base::MutexLock lock(order_.mutex);
  return order_.declarations.Upload(fingerprint, std::move(values));
}

absl::StatusOr<std::optional<uint64_t>> Tensors::Declare(const TensorSpec& spec,
                                                         uint64_t fingerprint,
                                                         Generation generation) {
  TK_RETURN_IF_ERROR(Validate(spec));
  const base::MutexLock lock(order_.mutex);
  TK_RETURN_IF_ERROR(DropUpTo(spec.name, generation));
  const Catalog& catalog = model_.catalog();
  if (generation < catalog.GenerationOf(spec.name)) return std::optional(fingerprint);
  if (!catalog.Find(spec.name).ok()) {
    constexpr size_t kEmptyTableBytes = size_t{64} << 10;
    TK_RETURN_IF_ERROR(
        memory_.CheckFits(spec.is_table() ? kEmptyTableBytes
                                          : DenseTensor::BytesNeeded(spec, catalog.shard_count())));
  }
  absl::StatusOr<std::optional<uint64_t>> winner;
  const auto declare = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(order_.mutex) {
    winner = order_.declarations.Declare(spec, fingerprint);
  };
  if (order_.declarations.RateMayChange(spec.name)) {
    model_.ChangeInPlace(declare);  // Readers copy the spec.
  } else {
    declare();
  }
  // Without a log, the initial values have nowhere to be carried.
  if (!order_.journal.has_log()) order_.declarations.Confirm(spec.name, generation);
  Measure(spec.name);
  memory_.Measure();
  return winner;
}

absl::StatusOr<Tensors::NameState> Tensors::Drop(const std::string& table, Generation generation) {
  const base::MutexLock lock(order_.mutex);
  const Catalog& catalog = model_.catalog();
  if (generation == 0) TK_RETURN_IF_ERROR(catalog.CheckDrop(table));
  TK_RETURN_IF_ERROR(DropUpTo(table, generation));
  return NameState{catalog.GenerationOf(table), catalog.Find(table).ok()};
}

absl::Status Tensors::DropUpTo(const std::string& table, Generation generation) {
  TK_RETURN_IF_ERROR(ValidateGeneration(table, generation));
  if (generation <= model_.catalog().GenerationOf(table)) return absl::OkStatus();
  TK_RETURN_IF_ERROR(model_.catalog().CheckDrop(table));
  TK_RETURN_IF_ERROR(order_.journal.Append(checkpoint::TableDropped{table, generation}));
  order_.declarations.Forget(table);
  model_.Drop(table, generation);
  return absl::OkStatus();
}

absl::Status Tensors::Replay(const checkpoint::TensorDeclared& declared) {
  const base::MutexLock lock(order_.mutex);
  TK_RETURN_IF_ERROR(order_.declarations.Replay(declared));
  Measure(declared.spec.name);
  return absl::OkStatus();
}

void Tensors::Replay(const checkpoint::RatesOpen& open) {
  const base::MutexLock lock(order_.mutex);
  order_.declarations.Replay(open);
}

void Tensors::Measure(const std::string& name) {
  if (const auto tensor = model_.catalog().Find(name); tensor.ok()) {
    model_.meter().Measure(**tensor);
  }
}

}  // namespace tensorkeep::ps
