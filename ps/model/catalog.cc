#include "ps/model/catalog.h"

#include <unistd.h>

#include "base/text.h"
#include "ps/cache/cache_budget.h"
#include "ps/table/dense_tensor.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {

namespace {

absl::Status UndeclaredError(const std::string& name) {
  return absl::NotFoundError(
      absl::StrCat("no tensor is named ", base::Quote(name), "; declare it first"));
}

}  // namespace

Catalog::Catalog(int32_t shard, const ClusterSettings& settings)
    : shard_(shard), settings_(settings) {}

Catalog::~Catalog() = default;

void Catalog::SpillBy(std::unique_ptr<CacheBudget> budget) { cache_budget_ = std::move(budget); }

absl::StatusOr<TensorPtr> Catalog::Find(const std::string& name) const {
  const base::MutexLock lock(mutex_);
  if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
  return generations_.contains(name) ? DroppedError(name) : UndeclaredError(name);
}

absl::StatusOr<TensorPtr> Catalog::Find(const std::string& name, Generation generation) const {
  const base::MutexLock lock(mutex_);
  const auto found = tensors_.find(name);
  if (found != tensors_.end() && found->second->generation() == generation) return found->second;
  if (generation >= 0 && generation < GenerationIn(generations_, name)) return TensorPtr();
  return UndeclaredError(name);
}

absl::Status Catalog::DroppedError(const std::string& name) {
  return absl::NotFoundError(
      absl::StrCat(base::Quote(name),
                   " has been dropped; declare it again, or read its rows from a checkpoint"));
}

std::vector<TensorPtr> Catalog::All() const {
  const base::MutexLock lock(mutex_);
  std::vector<TensorPtr> all;
  all.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) all.push_back(tensor);
  return all;
}

absl::StatusOr<std::unique_ptr<LocalTensor>> Catalog::Make(const TensorSpec& spec) {
  TK_RETURN_IF_ERROR(CheckRoomFor(spec));
  if (spec.is_table())
    return std::make_unique<Table>(spec, settings_.seed, index_memory_, cache_budget());
  return std::make_unique<DenseTensor>(spec, settings_.seed, shard_, settings_.shard_count);
}

absl::Status Catalog::CheckRoomFor(const TensorSpec& spec) const {
  const base::MutexLock lock(mutex_);
  if (tensors_.size() >= kMaxTensors) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot declare ", base::Quote(spec.name),
                                                     ": a model has at most ", kMaxTensors,
                                                     " tensors"));
  }
  if (spec.is_table()) return absl::OkStatus();

  const size_t needed = dense_bytes_ + DenseTensor::BytesNeeded(spec, settings_.shard_count);
  const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  if (needed > memory / 10 * 9) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "with ", base::Quote(spec.name), ", dense tensors and their optimizer state need ",
        needed >> 20, " MiB on each shard, and this machine has ", memory >> 20,
        " MiB; use more machines"));
  }
  return absl::OkStatus();
}

void Catalog::Add(TensorPtr tensor) {
  const base::MutexLock lock(mutex_);
  const TensorSpec& spec = tensor->spec();
  tensor->set_generation(GenerationIn(generations_, spec.name));
  if (!spec.is_table()) dense_bytes_ += DenseTensor::BytesNeeded(spec, settings_.shard_count);
  if (spec.retention.is_set()) bounded_.push_back(&dynamic_cast<Table&>(*tensor));
  tensors_.emplace(spec.name, std::move(tensor));
}

void Catalog::RemoveDense(const std::string& name) {
  const base::MutexLock lock(mutex_);
  dense_bytes_ -= DenseTensor::BytesNeeded(tensors_.at(name)->spec(), settings_.shard_count);
  tensors_.erase(name);
}

Generation Catalog::GenerationOf(const std::string& name) const {
  const base::MutexLock lock(mutex_);
  return GenerationIn(generations_, name);
}

Generations Catalog::generations() const {
  const base::MutexLock lock(mutex_);
  return generations_;
}

Generations Catalog::DroppedAmong(std::span<const Operation> operations) const {
  const base::MutexLock lock(mutex_);
  Generations dropped;
  for (const Operation& operation : operations) {
    const Generation present = GenerationIn(generations_, operation.tensor);
    if (operation.generation < present) dropped.emplace(operation.tensor, present);
  }
  return dropped;
}

absl::Status Catalog::CheckDrop(const std::string& name) const {
  const base::MutexLock lock(mutex_);
  const auto found = tensors_.find(name);
  if (found != tensors_.end() && !found->second->spec().is_table()) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(name), " is a dense tensor, and only a table can be dropped"));
  }
  if (generations_.size() < kMaxDroppedNames || generations_.contains(name))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot drop ", base::Quote(name), ": a job may drop tables of ",
                   kMaxDroppedNames, " names; use the names of dropped tables again"));
}

TensorPtr Catalog::Drop(const std::string& name, Generation generation) {
  const base::MutexLock lock(mutex_);
  generations_[name] = generation;
  const auto node = tensors_.extract(name);
  if (!node) return nullptr;
  node.mapped()->set_dropped();
  std::erase(bounded_, node.mapped().get());
  return node.mapped();
}

}  // namespace tensorkeep::ps
