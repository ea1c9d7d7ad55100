#include "ps/table/catalog.h"

#include <unistd.h>

#include "base/text.h"
#include "ps/read/reads.h"
#include "ps/table/dense_tensor.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {

namespace {

absl::Status UndeclaredError(const std::string& name) {
  return absl::NotFoundError(
      absl::StrCat("no tensor is named ", base::Quote(name), "; declare it first"));
}

}  // namespace

absl::StatusOr<SharedStore> Catalog::Find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = stores_.find(name); found != stores_.end()) return found->second;
  return generations_.contains(name) ? DroppedError(name) : UndeclaredError(name);
}

absl::StatusOr<SharedStore> Catalog::Find(const std::string& name, Generation generation) const {
  const std::lock_guard lock(mutex_);
  const auto found = stores_.find(name);
  if (found != stores_.end() && found->second->generation() == generation) return found->second;
  if (generation >= 0 && generation < GenerationIn(generations_, name)) return SharedStore();
  return UndeclaredError(name);
}

absl::Status Catalog::DroppedError(const std::string& name) {
  return absl::NotFoundError(
      absl::StrCat(base::Quote(name),
                   " has been dropped; declare it again, or read its rows from a checkpoint"));
}

std::vector<SharedStore> Catalog::All() const {
  const std::lock_guard lock(mutex_);
  std::vector<SharedStore> all;
  all.reserve(stores_.size());
  for (const auto& [name, store] : stores_) all.push_back(store);
  return all;
}

absl::StatusOr<std::unique_ptr<TensorStore>> Catalog::Make(const TensorSpec& spec) {
  if (stores_.size() >= kMaxTensors) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot declare ", base::Quote(spec.name),
                                                     ": a model has at most ", kMaxTensors,
                                                     " tensors"));
  }
  if (spec.is_table()) return std::make_unique<Table>(spec, settings_.seed, index_memory_);

  const size_t needed = dense_bytes_ + DenseTensor::BytesNeeded(spec, settings_.shard_count);
  const auto memory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  if (needed > memory / 10 * 9) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "with ", base::Quote(spec.name), ", dense tensors and their optimizer state need ",
        needed >> 20, " MiB on each shard, and this machine has ", memory >> 20,
        " MiB; use more machines"));
  }
  return std::make_unique<DenseTensor>(spec, settings_.seed, shard_, settings_.shard_count);
}

void Catalog::Add(SharedStore store) {
  const std::lock_guard lock(mutex_);
  const TensorSpec& spec = store->spec();
  store->set_generation(GenerationIn(generations_, spec.name));
  if (!spec.is_table()) dense_bytes_ += DenseTensor::BytesNeeded(spec, settings_.shard_count);
  if (spec.retention.is_set()) bounded_.push_back(&dynamic_cast<Table&>(*store));
  stores_.emplace(spec.name, std::move(store));
}

Generation Catalog::GenerationOf(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return GenerationIn(generations_, name);
}

Generations Catalog::generations() const {
  const std::lock_guard lock(mutex_);
  return generations_;
}

Generations Catalog::DroppedAmong(std::span<const Operation> operations) const {
  const std::lock_guard lock(mutex_);
  Generations dropped;
  for (const Operation& operation : operations) {
    const Generation present = GenerationIn(generations_, operation.tensor);
    if (operation.generation < present) dropped.emplace(operation.tensor, present);
  }
  return dropped;
}

absl::Status Catalog::CheckDrop(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto found = stores_.find(name);
  if (found != stores_.end() && !found->second->spec().is_table()) {
    return absl::InvalidArgumentError(
        absl::StrCat(base::Quote(name), " is a dense tensor, and only a table can be dropped"));
  }
  if (generations_.size() < kMaxDroppedNames || generations_.contains(name))
    return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot drop ", base::Quote(name), ": a job may drop tables of ",
                   kMaxDroppedNames, " names; use the names of dropped tables again"));
}

SharedStore Catalog::Drop(const std::string& name, Generation generation) {
  const std::lock_guard lock(mutex_);
  generations_[name] = generation;
  const auto node = stores_.extract(name);
  if (!node) return nullptr;
  node.mapped()->set_dropped();
  std::erase(bounded_, node.mapped().get());
  return node.mapped();
}

absl::StatusOr<std::vector<int64_t>> Catalog::CheckIds(const TensorStore& store,
                                                       const base::Bytes& ids) const {
  return ps::CheckIds(store.spec(), store.layout(), ids, shard_, settings_.shard_count);
}

}  // namespace tensorkeep::ps
