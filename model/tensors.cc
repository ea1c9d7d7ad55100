#include "model/tensors.h"

#include <cmath>
#include <string>
#include <utility>

#include "core/optimizer_spec.h"

namespace tensorkeep::model {
namespace {

// Not zero, where the pair term has no gradient, but small enough to start near the linear model.
constexpr float kEmbeddingBound = 0.05F;

// A hidden unit sums many weights, so at the tables' rate the layers would swing, and overfit.
constexpr double kMlpRateDivisor = 5;

// About the gradient that a few records give to a step's mean. The adaptive rules take full-size
// steps only above it; with their usual tiny epsilon, one record would move a rare id's row as far
// as a thousand move a common one's, and the model would memorize the rare ids.
constexpr double kGradientFloor = 0.01;

OptimizerSpec OptimizerOf(const ModelConfig& config) {
  OptimizerSpec spec = DefaultOptimizer(config.optimizer, config.learning_rate);
  spec.weight_decay = config.weight_decay;
  // The floor goes into whichever term the rule adds to its divisor.
  if (UsesSetting(spec.kind, &OptimizerSpec::beta)) {
    spec.beta = kGradientFloor;
  } else if (UsesSetting(spec.kind, &OptimizerSpec::initial_accumulator)) {
    spec.initial_accumulator = kGradientFloor * kGradientFloor;
  } else if (UsesSetting(spec.kind, &OptimizerSpec::epsilon)) {
    spec.epsilon = kGradientFloor / 10;  // Beside a mean of squares, not a sum.
  }
  return spec;
}

TensorSpec Bias(std::string name, int64_t size, OptimizerSpec optimizer) {
  optimizer.weight_decay = 0;
  return TensorSpec::Dense(std::move(name), {size}, optimizer);
}

InitializerSpec Within(float bound) { return InitializerSpec::Uniform(-bound, bound); }

// He initialization, which keeps the signal at its size from layer to layer.
InitializerSpec LayerInitializer(int64_t inputs) {
  return Within(std::sqrt(6 / static_cast<float>(inputs)));
}

void AppendMlp(const ModelConfig& config, int64_t inputs, std::vector<TensorSpec>& tensors) {
  OptimizerSpec optimizer = OptimizerOf(config);
  optimizer.learning_rate /= kMlpRateDivisor;
  for (size_t layer = 0; layer < config.hidden.size(); ++layer) {
    const int64_t units = config.hidden[layer];
    tensors.push_back(TensorSpec::Dense(absl::StrCat("hidden", layer, ".weight"), {units, inputs},
                                        optimizer, LayerInitializer(inputs)));
    tensors.push_back(Bias(absl::StrCat("hidden", layer, ".bias"), units, optimizer));
    inputs = units;
  }
  tensors.push_back(
      TensorSpec::Dense("output.weight", {1, inputs}, optimizer, LayerInitializer(inputs)));
}

}  // namespace

absl::StatusOr<std::vector<TensorSpec>> ModelTensors(const ModelConfig& config,
                                                     uint32_t field_count) {
  TK_RETURN_IF_ERROR(Validate(config));
  const OptimizerSpec optimizer = OptimizerOf(config);
  std::vector<TensorSpec> tensors = {Bias("bias", 1, optimizer),
                                     TensorSpec::Table("weights", 1, optimizer)};
  tensors.back().retention = config.retention;
  if (config.kind == ModelKind::kLr) return tensors;

  tensors.push_back(
      TensorSpec::Table("embeddings", config.dim, optimizer, Within(kEmbeddingBound)));
  tensors.back().storage = config.storage;
  tensors.back().retention = config.retention;
  if (config.kind == ModelKind::kFm) return tensors;

  const int64_t inputs = int64_t{field_count} * config.dim;
  if (inputs < 1 || inputs > kMaxRowWidth) {
    return absl::InvalidArgumentError(absl::StrCat(
        "deepfm takes 1 to ", kMaxRowWidth, " inputs, and ", field_count, " fields at --dim ",
        config.dim, " make ", inputs, ": lower --dim, --ignore some columns, or use --model fm"));
  }
  AppendMlp(config, inputs, tensors);
  return tensors;
}

}  // namespace tensorkeep::model
