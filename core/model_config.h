#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/optimizer_spec.h"
#include "tensorkeep/precision.h"
#include "tensorkeep/retention.h"
#include "tensorkeep/status.h"

namespace tensorkeep {

// What a built-in model predicts.
enum class Objective : uint8_t { kBinary, kRegression };

inline std::string ObjectiveName(Objective objective) {
  return objective == Objective::kBinary ? "binary" : "regression";
}

// The schedule that the default learning rates were chosen for. The batches per step must never
// depend on the worker count, or the trained bits would.
inline constexpr int32_t kDefaultBatchSize = 256;
inline constexpr int32_t kDefaultBatchesPerStep = 4;
inline constexpr int32_t kDefaultEpochs = 5;

inline constexpr int32_t kMaxModelDim = 1024;
inline constexpr int32_t kMaxHiddenLayers = 8;
inline constexpr int32_t kMaxHiddenUnits = 4096;

enum class ModelKind : uint8_t { kLr, kFm, kDeepFm };

// "lr", "fm" or "deepfm".
std::string ModelName(ModelKind kind);
absl::StatusOr<ModelKind> ParseModelKind(std::string_view name);

// A built-in model and how it learns. Start from DefaultModelConfig(). A size that the model does
// not use must stay empty, so that no setting is silently ignored.
struct ModelConfig {
  ModelKind kind = ModelKind::kLr;
  Objective objective = Objective::kBinary;
  int32_t dim = 0;              // FM and DeepFM: the width of an embedding.
  std::vector<int32_t> hidden;  // DeepFM: the units of each hidden layer.
  OptimizerKind optimizer = OptimizerKind::kAdagrad;
  double learning_rate = 0;
  double weight_decay = 0;                   // Of all but the biases.
  Precision storage = Precision::kFloat32;   // Of the embeddings. See TensorSpec.
  Precision transfer = Precision::kFloat32;  // In training. See Reads and Update.
  Retention retention;                       // Of each table.

  bool operator==(const ModelConfig&) const = default;
};

inline constexpr OptimizerKind kDefaultOptimizerKind = OptimizerKind::kAdagrad;

// Settings that train well untuned. The learning rate and the weight decay suit `optimizer`.
ModelConfig DefaultModelConfig(ModelKind kind, Objective objective = Objective::kBinary,
                               OptimizerKind optimizer = kDefaultOptimizerKind);

double DefaultLearningRate(ModelKind kind, Objective objective, OptimizerKind optimizer);

// Refuses values out of range, and sizes that the model does not use, naming the flag.
absl::Status Validate(const ModelConfig& config);

}  // namespace tensorkeep
