#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "core/precision.h"
#include "core/push_id.h"
#include "tensorkeep/tensor_spec.h"
#include "tensorkeep/update.h"

namespace tensorkeep {

// Bounds on what one shard takes in one message and in one push.
inline constexpr size_t kMaxMessageBytes = size_t{64} << 20;
inline constexpr size_t kMaxPushBytes = size_t{16} << 30;
inline constexpr size_t kMaxIdsPerTensor = size_t{1} << 26;

// One shard's part of a change to one tensor. For a dense tensor the ids are slice numbers.
struct Operation {
  OperationKind kind = OperationKind::kGradient;
  std::string tensor;
  base::Bytes ids;     // int64.
  base::Bytes values;  // The row or slice of each id in turn, or of each bag. Empty for a deletion.
  std::optional<double> learning_rate;
  Precision precision = Precision::kFloat32;
  float scale = 1;  // What 16-bit values are multiplied by when they are widened.
  // Unless empty, cuts the ids into bags, each of which has one row of gradient for all its ids.
  std::vector<uint32_t> bag_sizes;
  Generation generation = 0;  // Of the tensor that it is for.
};

// One shard's part of a push.
struct Push {
  Receipt receipt() const { return {id, fingerprint}; }

  PushId id;
  std::optional<Version> read_version;  // The shard's version when the gradients' inputs were read.
  std::vector<Operation> operations;
  Fingerprint fingerprint = kNoFingerprint;
};

// What counts towards kMaxPushBytes: the ids, a float32 row for each, and an allowance for each
// operation, even an empty one.
size_t HeldBytes(std::span<const Operation> operations);

// The rules that the client applies before sending a push, and each shard again on receiving it.
absl::Status CheckPushSize(size_t held_bytes);
absl::Status CheckIdCount(const std::string& tensor, size_t count);
absl::Status CheckLearningRate(const std::string& tensor, double rate);
absl::Status NotFiniteError(const std::string& tensor, OperationKind kind);
absl::Status CheckRecords(const PushId& id, bool has_gradients);

// "gradient", "assignment" or "deletion".
std::string OperationName(OperationKind kind);

}  // namespace tensorkeep
