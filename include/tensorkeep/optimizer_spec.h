#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tensorkeep/status.h"

namespace tensorkeep {

// A new rule goes last. The compiler then names each switch that lacks it.
enum class OptimizerKind : uint8_t {
  kSgd,
  kMomentum,
  kNesterov,
  kAdagrad,
  kRowwiseAdagrad,
  kRmsprop,
  kAdam,
  kAdamW,
  kAmsgrad,
  kFtrl,
};

// An update rule and its hyperparameters. Start from DefaultOptimizer(). A field that the rule does
// not use must stay zero, so that no setting is silently ignored.
struct OptimizerSpec {
  OptimizerKind kind = OptimizerKind::kSgd;
  double learning_rate = 1e-3;     // FTRL's alpha.
  double weight_decay = 0;         // Added to the gradient; decoupled in AdamW.
  double momentum = 0;             // Momentum, Nesterov, RMSprop.
  double dampening = 0;            // Momentum.
  double learning_rate_decay = 0;  // Both Adagrads.
  double initial_accumulator = 0;  // Both Adagrads, FTRL.
  double epsilon = 0;              // Both Adagrads, RMSprop, the Adams.
  double alpha = 0;                // RMSprop's smoothing constant.
  double beta1 = 0;                // The Adams.
  double beta2 = 0;                // The Adams.
  double beta = 0;                 // FTRL.
  double l1 = 0;                   // FTRL.
  double l2 = 0;                   // FTRL.
  bool centered = false;           // RMSprop.

  bool operator==(const OptimizerSpec&) const = default;
};

// The rule with PyTorch's defaults. Where it has none, momentum is 0.9, and FTRL has a rate of 0.1
// and a beta of 1.
OptimizerSpec DefaultOptimizer(OptimizerKind kind);
OptimizerSpec DefaultOptimizer(OptimizerKind kind, double learning_rate);

std::span<const OptimizerKind> AllOptimizerKinds();

// As flags and the wire spell it, such as "rowwise-adagrad".
std::string OptimizerName(OptimizerKind kind);
absl::StatusOr<OptimizerKind> ParseOptimizerKind(std::string_view name);

// Refuses values out of range, and settings that the rule does not use, naming the field.
absl::Status Validate(const OptimizerSpec& spec);

// For example "adagrad(learning_rate=0.05, epsilon=1e-10)". Different specs read differently.
std::string ToString(const OptimizerSpec& spec);

}  // namespace tensorkeep
