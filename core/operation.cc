#include "core/operation.h"

#include <limits>

#include "base/text.h"

namespace tensorkeep {

size_t HeldBytes(std::span<const Operation> operations) {
  constexpr size_t kAllowance = 4096;
  size_t bytes = 0;
  for (const Operation& operation : operations) {
    size_t values = operation.values.size() * sizeof(float) / BytesPerValue(operation.precision);
    if (!operation.bag_sizes.empty()) {
      values += values / operation.bag_sizes.size() * (operation.ids.size() / sizeof(int64_t));
    }
    bytes += kAllowance + operation.tensor.size() + operation.ids.size() + values +
             (operation.bag_sizes.size() * sizeof(uint32_t));
  }
  return bytes;
}

absl::Status CheckPushSize(size_t held_bytes) {
  if (held_bytes <= kMaxPushBytes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("a push may bring ", kMaxPushBytes >> 30,
                                                 " GiB to one shard; split it into several"));
}

absl::Status CheckIdCount(const std::string& tensor, size_t count) {
  if (count <= kMaxIdsPerTensor) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the call has ", count, " ids for ",
                                                 base::Quote(tensor), "; the limit is ",
                                                 kMaxIdsPerTensor));
}

absl::Status CheckLearningRate(const std::string& tensor, double rate) {
  if (rate >= 0 && rate <= std::numeric_limits<float>::max()) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the learning rate for ", base::Quote(tensor),
                                                 " must be finite and not negative, not ", rate));
}

absl::Status NotFiniteError(const std::string& tensor, OperationKind kind) {
  return absl::InvalidArgumentError(absl::StrCat("the ", OperationName(kind), " for ",
                                                 base::Quote(tensor),
                                                 " has a NaN or an infinity; nothing was changed"));
}

absl::Status CheckRecords(const PushId& id, bool has_gradients) {
  const auto* slot = std::get_if<StepSlot>(&id);
  if (slot == nullptr || slot->records > 0 || !has_gradients) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a push with gradients needs a record count, which is its weight in the step's average");
}

std::string OperationName(OperationKind kind) {
  if (kind == OperationKind::kGradient) return "gradient";
  return kind == OperationKind::kDelete ? "deletion" : "assignment";
}

}  // namespace tensorkeep
