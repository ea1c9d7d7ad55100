#pragma once

#include <algorithm>
#include <cmath>

#include "core/model_config.h"

namespace tensorkeep::model {

// The probability, or the standardized value, that a model's output stands for.
inline double PredictionOf(Objective objective, double output) {
  return objective == Objective::kBinary ? 1 / (1 + std::exp(-output)) : output;
}

// The log loss, or half the squared error. Either way, its derivative by the output is the
// prediction minus the label.
inline double LossOf(Objective objective, double output, double label) {
  if (objective == Objective::kRegression) return (output - label) * (output - label) / 2;
  return std::max(output, 0.0) - (output * label) + std::log1p(std::exp(-std::abs(output)));
}

}  // namespace tensorkeep::model
