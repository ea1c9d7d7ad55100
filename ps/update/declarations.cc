#include "ps/update/declarations.h"

#include <algorithm>

#include "base/text.h"
#include "ps/model/model_update.h"

namespace tensorkeep::ps {

absl::Status Declarations::Upload(uint64_t fingerprint, std::vector<Operation> values) {
  const auto assigns_the_first = [&](const Operation& operation) {
    return operation.kind == OperationKind::kAssign && operation.tensor == values.front().tensor;
  };
  if (fingerprint == 0 || values.empty() || !std::ranges::all_of(values, assigns_the_first)) {
    return absl::InvalidArgumentError(
        "an upload takes a fingerprint, and assignments to one tensor");
  }
  const std::string name = values.front().tensor;
  if (winners_.contains(name)) return absl::OkStatus();
  if (uploaded_.contains(name) && uploaded_.at(name).contains(fingerprint)) return absl::OkStatus();
  const size_t bytes = HeldBytes(values);
  if (uploaded_bytes_ + bytes > kMaxPushBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("too many initial values are waiting to take those of ", base::Quote(name),
                     "; give every worker the same ones"));
  }
  TK_RETURN_IF_ERROR(journal_.Append(checkpoint::ValuesUploaded{fingerprint, values}));
  uploaded_[name].emplace(fingerprint, Uploaded{std::move(values), bytes});
  uploaded_bytes_ += bytes;
  return absl::OkStatus();
}

absl::StatusOr<std::optional<uint64_t>> Declarations::Declare(const TensorSpec& spec,
                                                              uint64_t fingerprint) {
  if (const auto winner = winners_.find(spec.name); winner != winners_.end()) {
    TK_RETURN_IF_ERROR(CheckAgainstExisting(spec));
    return winner->second;
  }
  const checkpoint::TensorDeclared declared{
      .spec = spec, .fingerprint = fingerprint, .generation = catalog_.GenerationOf(spec.name)};
  TK_ASSIGN_OR_RETURN(const bool created,
                      Create(declared, declared.generation == 0 ? fill_ : Fill()));
  return created ? std::optional(fingerprint) : std::nullopt;
}

absl::Status Declarations::Replay(const checkpoint::TensorDeclared& declared) {
  const std::string& name = declared.spec.name;
  if (declared.generation < catalog_.GenerationOf(name)) return absl::OkStatus();
  if (winners_.contains(name)) return CheckAgainstExisting(declared.spec);
  const auto fill_again = [&](LocalTensor& tensor) -> absl::StatusOr<bool> {
    if (!declared.filled) return false;
    absl::StatusOr<bool> filled = fill_ ? fill_(tensor) : false;
    if (!filled.ok() || *filled) return filled;
    return absl::DataLossError(
        absl::StrCat(base::Quote(name),
                     " took its first weights from a checkpoint that has gone; put that back"));
  };
  TK_ASSIGN_OR_RETURN(const bool created, Create(declared, fill_again));
  if (created) return absl::OkStatus();
  return absl::NotFoundError(
      absl::StrCat("the initial values of ", base::Quote(name), " are not uploaded"));
}

void Declarations::Confirm(const std::string& name, Generation generation) {
  const auto found = unconfirmed_.find(name);
  if (found == unconfirmed_.end() || found->second.declared.generation != generation) return;
  unconfirmed_.erase(found);
}

void Declarations::Forget(const std::string& name) {
  winners_.erase(name);
  unconfirmed_.erase(name);
  open_rates_.erase(name);
}

void Declarations::Carry(std::vector<checkpoint::LogRecord>& records) const {
  if (!open_rates_.empty()) {
    records.emplace_back(checkpoint::RatesOpen{{open_rates_.begin(), open_rates_.end()}});
  }
  for (const auto& [name, tensor] : unconfirmed_) {
    const uint64_t fingerprint = tensor.declared.fingerprint;
    if (fingerprint != 0)
      records.emplace_back(checkpoint::ValuesUploaded{fingerprint, tensor.values});
    records.emplace_back(tensor.declared);
  }
  for (const auto& [name, offers] : uploaded_) {
    for (const auto& [fingerprint, offer] : offers) {
      records.emplace_back(checkpoint::ValuesUploaded{fingerprint, offer.values});
    }
  }
}

void Declarations::Adopt(TensorPtr tensor, bool rate_may_change) {
  winners_.emplace(tensor->spec().name, 0);
  if (rate_may_change) open_rates_.insert(tensor->spec().name);
  catalog_.Add(std::move(tensor));
}

absl::Status Declarations::CheckAgainstExisting(const TensorSpec& spec) {
  TK_ASSIGN_OR_RETURN(const TensorPtr tensor, catalog_.Find(spec.name));
  TensorSpec existing = tensor->spec();
  if (RateMayChange(spec.name)) existing.optimizer.learning_rate = spec.optimizer.learning_rate;
  TK_RETURN_IF_ERROR(CheckSameSpec(existing, spec));
  if (!RateMayChange(spec.name)) return absl::OkStatus();
  TK_RETURN_IF_ERROR(journal_.Append(
      checkpoint::TensorDeclared{.spec = spec, .generation = tensor->generation()}));
  open_rates_.erase(spec.name);
  tensor->set_learning_rate(spec.optimizer.learning_rate);
  return absl::OkStatus();
}

absl::StatusOr<bool> Declarations::Create(checkpoint::TensorDeclared declared, const Fill& fill) {
  const std::string name = declared.spec.name;
  std::vector<Operation> values;
  if (declared.fingerprint != 0) {
    const auto offers = uploaded_.find(name);
    if (offers == uploaded_.end() || !offers->second.contains(declared.fingerprint)) return false;
    values = offers->second.at(declared.fingerprint).values;
  }
  absl::StatusOr<std::unique_ptr<LocalTensor>> made = catalog_.Make(declared.spec);
  // Values that there is no room for would otherwise be held for ever.
  if (absl::IsResourceExhausted(made.status())) DropUploads(name);
  TK_ASSIGN_OR_RETURN(TensorPtr tensor, std::move(made));
  if (!values.empty()) {
    TK_ASSIGN_OR_RETURN(const BlockBatch batch, CheckInitialValues(catalog_, tensor, values));
    tensor->Assign(batch);
  }
  TK_ASSIGN_OR_RETURN(declared.filled, fill ? fill(*tensor) : false);
  TK_RETURN_IF_ERROR(journal_.Append(declared));
  catalog_.Add(std::move(tensor));
  DropUploads(name);
  winners_.emplace(name, declared.fingerprint);
  unconfirmed_.emplace(name, Unconfirmed{std::move(declared), std::move(values)});
  return true;
}

void Declarations::DropUploads(const std::string& name) {
  for (const auto& [fingerprint, offer] : uploaded_[name]) uploaded_bytes_ -= offer.bytes;
  uploaded_.erase(name);
}

}  // namespace tensorkeep::ps
