#include "tensorkeep/tensor_spec.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace tensorkeep {
namespace {

absl::Status ValidateName(const std::string& name) {
  const auto forbidden = [](unsigned char c) { return c == '/' || c < ' ' || c == 0x7f; };
  if (!name.empty() && name.size() <= kMaxNameBytes && std::ranges::none_of(name, forbidden) &&
      base::IsUtf8(name)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the name ", base::Quote(name), " is not allowed: use 1 to ", kMaxNameBytes,
                   " bytes of UTF-8, without '/' or control characters"));
}

absl::Status ValidateShape(const TensorSpec& spec) {
  if (spec.is_table()) {
    if (spec.shape.size() == 1 && spec.shape[0] >= 1 && spec.shape[0] <= kMaxRowWidth) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError(absl::StrCat("a table's width must be one number from 1 to ",
                                                   kMaxRowWidth, ", not ",
                                                   ShapeToString(spec.shape)));
  }
  if (spec.shape.size() > kMaxRank) {
    return absl::InvalidArgumentError(
        absl::StrCat("the shape has ", spec.shape.size(), " dimensions; the limit is ", kMaxRank));
  }
  int64_t elements = 1;
  for (const int64_t size : spec.shape) {
    if (size < 1 || size > kMaxDenseElements / elements) {
      return absl::InvalidArgumentError(absl::StrCat("the shape ", ShapeToString(spec.shape),
                                                     " must have positive sizes, and at most ",
                                                     kMaxDenseElements, " elements"));
    }
    elements *= size;
  }
  if (spec.optimizer.kind == OptimizerKind::kRowwiseAdagrad && !spec.shape.empty() &&
      elements / spec.shape[0] > kMaxRowWidth) {
    return absl::InvalidArgumentError(absl::StrCat(
        "rowwise-adagrad takes rows of at most ", kMaxRowWidth, " elements, and the shape ",
        ShapeToString(spec.shape), " has longer ones; use adagrad"));
  }
  return absl::OkStatus();
}

absl::Status ValidateInitializer(const InitializerSpec& spec) {
  // Keeps every drawn value finite: a normal draw stays within 6 standard deviations.
  constexpr float kLargestInitialValue = 1e37F;
  bool valid =
      std::abs(spec.first) <= kLargestInitialValue && std::abs(spec.second) <= kLargestInitialValue;
  switch (spec.kind) {
    case InitializerSpec::Kind::kZeros:
      valid = spec == InitializerSpec::Zeros();
      break;
    case InitializerSpec::Kind::kConstant:
      valid = valid && spec.second == 0;
      break;
    case InitializerSpec::Kind::kUniform:
      valid = valid && spec.first <= spec.second;
      break;
    case InitializerSpec::Kind::kNormal:
      valid = valid && spec.second >= 0;
      break;
  }
  if (valid) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the initializer ", ToString(spec),
                   " needs finite values, low <= high, and a standard deviation >= 0"));
}

absl::Status ValidateStorage(const TensorSpec& spec) {
  if (spec.is_table() || spec.storage == Precision::kFloat32) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("only a table can be stored as ",
                                                 PrecisionName(spec.storage),
                                                 "; keep a dense tensor in float32"));
}

absl::Status ValidateRetention(const TensorSpec& spec) {
  if (spec.is_table() || !spec.retention.is_set()) return Validate(spec.retention);
  return absl::InvalidArgumentError("only a table can admit and evict rows");
}

std::string KindName(const TensorSpec& spec) { return spec.is_table() ? "table" : "dense"; }

}  // namespace

TensorSpec TensorSpec::Dense(std::string name, std::vector<int64_t> shape, OptimizerSpec optimizer,
                             InitializerSpec initializer) {
  return {std::move(name), Kind::kDense, std::move(shape), optimizer, initializer};
}

TensorSpec TensorSpec::Table(std::string name, int64_t dim, OptimizerSpec optimizer,
                             InitializerSpec initializer) {
  return {std::move(name), Kind::kTable, {dim}, optimizer, initializer};
}

size_t TensorSpec::elements() const {
  size_t product = 1;
  for (const int64_t size : shape) product *= static_cast<size_t>(size);
  return product;
}

absl::Status ValidateGeneration(const std::string& name, Generation generation) {
  constexpr Generation kLast = Generation{1} << 62;
  TK_RETURN_IF_ERROR(ValidateName(name));
  if (generation >= 0 && generation <= kLast) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(base::Quote(name), " has no generation ", generation));
}

absl::Status Validate(const TensorSpec& spec) {
  TK_RETURN_IF_ERROR(ValidateName(spec.name));
  absl::Status status = ValidateShape(spec);
  status.Update(Validate(spec.optimizer));
  status.Update(ValidateInitializer(spec.initializer));
  status.Update(ValidateStorage(spec));
  status.Update(ValidateRetention(spec));
  return WithContext(status, base::Quote(spec.name));
}

std::vector<SpecDifference> CompareSpecs(const TensorSpec& before, const TensorSpec& after) {
  std::vector<SpecDifference> fields = {
      {"kind", KindName(before), KindName(after)},
      {"shape", ShapeToString(before.shape), ShapeToString(after.shape)},
      {"optimizer", ToString(before.optimizer), ToString(after.optimizer)},
      {"initializer", ToString(before.initializer), ToString(after.initializer)},
      {"storage", PrecisionName(before.storage), PrecisionName(after.storage)},
      {"retention", ToString(before.retention), ToString(after.retention)}};
  std::erase_if(fields, [](const SpecDifference& field) { return field.before == field.after; });
  return fields;
}

absl::Status CheckSameSpec(const TensorSpec& declared, const TensorSpec& requested) {
  if (declared == requested) return absl::OkStatus();
  std::vector<std::string> differences;
  for (const auto& [field, old, other] : CompareSpecs(declared, requested)) {
    differences.push_back(absl::StrCat(field, " is ", old, ", not ", other));
  }
  return absl::AlreadyExistsError(absl::StrCat(
      base::Quote(declared.name), " is already declared, and its ",
      absl::StrJoin(differences, "; its "), ". Declare it the same way, or use another name"));
}

std::string ToString(const InitializerSpec& spec) {
  switch (spec.kind) {
    case InitializerSpec::Kind::kZeros:
      return "zeros";
    case InitializerSpec::Kind::kConstant:
      return absl::StrCat("constant(", base::Shortest(spec.first), ")");
    case InitializerSpec::Kind::kUniform:
      return absl::StrCat("uniform(", base::Shortest(spec.first), ", ", base::Shortest(spec.second),
                          ")");
    case InitializerSpec::Kind::kNormal:
      return absl::StrCat("normal(", base::Shortest(spec.first), ", ", base::Shortest(spec.second),
                          ")");
  }
  return "unknown";
}

std::string ShapeToString(std::span<const int64_t> shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace tensorkeep
