#include "core/model_config.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace tensorkeep {
namespace {

struct Rates {
  double linear;           // Binary, lr.
  double with_embeddings;  // Binary, fm and deepfm.
  double regression;       // Lower, since the squared error curves more steeply than the log loss.
};

// Each rate serves both modes: high enough for sync mode's few steps, and low enough for async
// mode's stale gradients.
Rates RatesOf(OptimizerKind optimizer) {
  switch (optimizer) {
    case OptimizerKind::kSgd:
      return {0.8, 0.3, 0.03};
    case OptimizerKind::kMomentum:
    case OptimizerKind::kNesterov:
      return {0.08, 0.02, 0.003};
    case OptimizerKind::kAdagrad:
    case OptimizerKind::kRowwiseAdagrad:
    case OptimizerKind::kFtrl:
      return {0.15, 0.05, 0.05};
    case OptimizerKind::kRmsprop:
      return {0.01, 0.003, 0.003};
    case OptimizerKind::kAdam:
    case OptimizerKind::kAdamW:
    case OptimizerKind::kAmsgrad:
      return {0.02, 0.007, 0.005};
  }
  return {};
}

absl::Status ValidateDim(const ModelConfig& config) {
  if (config.kind == ModelKind::kLr) {
    if (config.dim == 0) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "the model lr has no embeddings: leave out --dim, or use --model fm or deepfm");
  }
  if (config.dim >= 1 && config.dim <= kMaxModelDim) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("--dim must be from 1 to ", kMaxModelDim, ", not ", config.dim));
}

absl::Status ValidateHidden(const ModelConfig& config) {
  if (config.kind != ModelKind::kDeepFm) {
    if (config.hidden.empty()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the model ", ModelName(config.kind),
                     " has no hidden layers: leave out --hidden, or use --model deepfm"));
  }
  const auto in_range = [](int32_t units) { return units >= 1 && units <= kMaxHiddenUnits; };
  if (!config.hidden.empty() && std::ssize(config.hidden) <= kMaxHiddenLayers &&
      std::ranges::all_of(config.hidden, in_range)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("--hidden must list 1 to ", kMaxHiddenLayers,
                                                 " layers of 1 to ", kMaxHiddenUnits, " units"));
}

}  // namespace

std::string ModelName(ModelKind kind) {
  switch (kind) {
    case ModelKind::kLr:
      return "lr";
    case ModelKind::kFm:
      return "fm";
    case ModelKind::kDeepFm:
      return "deepfm";
  }
  return "unknown";
}

absl::StatusOr<ModelKind> ParseModelKind(std::string_view name) {
  for (const ModelKind kind : {ModelKind::kLr, ModelKind::kFm, ModelKind::kDeepFm}) {
    if (name == ModelName(kind)) return kind;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("there is no model ", base::Quote(name), ": use lr, fm or deepfm"));
}

ModelConfig DefaultModelConfig(ModelKind kind, Objective objective, OptimizerKind optimizer) {
  ModelConfig config{.kind = kind,
                     .objective = objective,
                     .optimizer = optimizer,
                     .learning_rate = DefaultLearningRate(kind, objective, optimizer),
                     .weight_decay = DefaultOptimizer(optimizer).weight_decay};
  if (kind != ModelKind::kLr) config.dim = 8;
  if (kind == ModelKind::kDeepFm) config.hidden = {64, 32};
  return config;
}

double DefaultLearningRate(ModelKind kind, Objective objective, OptimizerKind optimizer) {
  const Rates rates = RatesOf(optimizer);
  if (objective == Objective::kRegression) return rates.regression;
  return kind == ModelKind::kLr ? rates.linear : rates.with_embeddings;
}

absl::Status Validate(const ModelConfig& config) {
  TK_RETURN_IF_ERROR(ValidateDim(config));
  TK_RETURN_IF_ERROR(ValidateHidden(config));
  if (config.kind == ModelKind::kLr && config.storage != Precision::kFloat32) {
    return absl::InvalidArgumentError(
        "the model lr has no embeddings: leave out --row-storage, or use --model fm or deepfm");
  }
  if (!config.retention.admits() && config.retention.max_counters != Retention().max_counters) {
    return absl::InvalidArgumentError("--max-counters needs an --admit-after of 2 or more");
  }
  TK_RETURN_IF_ERROR(Validate(config.retention));
  constexpr double kLargest = 1e30;  // That an optimizer takes.
  if (config.learning_rate > kLargest || config.weight_decay > kLargest) {
    return absl::InvalidArgumentError("--lr and --weight-decay must not be over 1e30");
  }
  if (!std::isfinite(config.learning_rate) || config.learning_rate <= 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("--lr must be a number above 0, not ", base::Shortest(config.learning_rate)));
  }
  if (!std::isfinite(config.weight_decay) || config.weight_decay < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("--weight-decay must be a number of at least 0, not ",
                     base::Shortest(config.weight_decay)));
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep
