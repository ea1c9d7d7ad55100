#include "tests/optimizer/reference.h"

#include <algorithm>
#include <cmath>

namespace tensorkeep::optimizer {

using enum OptimizerKind;

namespace {

// Whether the rule shrinks the weights itself, rather than add the decay to the gradient.
bool DecaysApartFromGradient(OptimizerKind kind) {
  switch (kind) {
    case kAdamW:
      return true;
    case kSgd:
    case kMomentum:
    case kNesterov:
    case kAdagrad:
    case kRowwiseAdagrad:
    case kRmsprop:
    case kAdam:
    case kAmsgrad:
    case kFtrl:
      break;
  }
  return false;
}

}  // namespace

ReferenceOptimizer::ReferenceOptimizer(const OptimizerSpec& spec, bool is_table, size_t row_length,
                                       std::span<const float> weights)
    : spec_(spec), is_table_(is_table), row_length_(row_length) {
  for (const float weight : weights) {
    cells_.push_back({.weight = weight, .sum_of_squares = spec.initial_accumulator});
  }
}

void ReferenceOptimizer::Step(std::span<const float> gradient) {
  ++step_;
  const double decay = DecaysApartFromGradient(spec_.kind) ? 0 : spec_.weight_decay;
  const auto g = [&](size_t i) { return gradient[i] + decay * cells_[i].weight; };
  for (size_t row = 0; row < cells_.size(); row += row_length_) {
    double squares = 0;
    for (size_t i = row; i < row + row_length_; ++i) squares += g(i) * g(i);
    for (size_t i = row; i < row + row_length_; ++i) {
      StepCell(cells_[i], g(i), squares / static_cast<double>(row_length_));
    }
  }
}

void ReferenceOptimizer::StepCell(Cell& cell, double g, double row_mean_square) const {
  switch (spec_.kind) {
    case kSgd:
      cell.weight -= spec_.learning_rate * g;
      break;
    case kMomentum:
    case kNesterov:
      Momentum(cell, g);
      break;
    case kAdagrad:
      Adagrad(cell, g, g * g);
      break;
    case kRowwiseAdagrad:
      Adagrad(cell, g, row_mean_square);
      break;
    case kRmsprop:
      Rmsprop(cell, g);
      break;
    case kAdam:
    case kAdamW:
    case kAmsgrad:
      Adam(cell, g);
      break;
    case kFtrl:
      Ftrl(cell, g);
      break;
  }
}

void ReferenceOptimizer::Momentum(Cell& cell, double g) const {
  cell.velocity = step_ == 1 ? g : spec_.momentum * cell.velocity + (1 - spec_.dampening) * g;
  const double step = spec_.kind == kNesterov ? g + spec_.momentum * cell.velocity : cell.velocity;
  cell.weight -= spec_.learning_rate * step;
}

void ReferenceOptimizer::Adagrad(Cell& cell, double g, double square) const {
  const double rate = spec_.learning_rate / (1 + (step_ - 1) * spec_.learning_rate_decay);
  cell.sum_of_squares += square;
  cell.weight -= rate * g / (std::sqrt(cell.sum_of_squares) + spec_.epsilon);
}

void ReferenceOptimizer::Rmsprop(Cell& cell, double g) const {
  cell.mean_square = spec_.alpha * cell.mean_square + (1 - spec_.alpha) * g * g;
  if (spec_.centered) cell.mean = spec_.alpha * cell.mean + (1 - spec_.alpha) * g;
  const double deviation = std::sqrt(cell.mean_square - cell.mean * cell.mean);
  cell.velocity = spec_.momentum * cell.velocity + g / (deviation + spec_.epsilon);
  cell.weight -= spec_.learning_rate * cell.velocity;
}

void ReferenceOptimizer::Adam(Cell& cell, double g) const {
  if (spec_.kind == kAdamW) cell.weight -= spec_.learning_rate * spec_.weight_decay * cell.weight;
  cell.mean = spec_.beta1 * cell.mean + (1 - spec_.beta1) * g;
  cell.mean_square = spec_.beta2 * cell.mean_square + (1 - spec_.beta2) * g * g;
  cell.largest_mean_square = std::max(cell.largest_mean_square, cell.mean_square);
  const double square = spec_.kind == kAmsgrad ? cell.largest_mean_square : cell.mean_square;
  const double unbiased_mean = cell.mean / (1 - std::pow(spec_.beta1, step_));
  const double bias = 1 - std::pow(spec_.beta2, step_);
  const double divisor = is_table_ ? (std::sqrt(square) + spec_.epsilon) / std::sqrt(bias)
                                   : std::sqrt(square / bias) + spec_.epsilon;
  cell.weight -= spec_.learning_rate * unbiased_mean / divisor;
}

void ReferenceOptimizer::Ftrl(Cell& cell, double g) const {
  const double alpha = spec_.learning_rate;
  double& n = cell.sum_of_squares;
  const double sigma = (std::sqrt(n + g * g) - std::sqrt(n)) / alpha;
  cell.z += g - sigma * cell.weight;
  n += g * g;
  cell.weight = std::abs(cell.z) <= spec_.l1 ? 0
                                             : -(cell.z - std::copysign(spec_.l1, cell.z)) /
                                                   ((spec_.beta + std::sqrt(n)) / alpha + spec_.l2);
}

}  // namespace tensorkeep::optimizer
