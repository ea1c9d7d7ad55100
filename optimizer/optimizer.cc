#include "optimizer/optimizer.h"

#include <algorithm>
#include <cmath>

#include "core/hash.h"
#include "optimizer/kernels.h"

namespace tensorkeep {
namespace {

using enum OptimizerKind;

// Coefficients are worked out in double precision and rounded once, as PyTorch's are.
float Round(double value) { return static_cast<float>(value); }

kernels::Average AverageWithDecay(double decay) { return {Round(decay), Round(1 - decay)}; }

kernels::Rule MomentumRule(const OptimizerSpec& spec, Optimizer::Step step) {
  return kernels::Momentum{
      .rate = Round(step.learning_rate),
      .momentum = Round(spec.momentum),
      .gradient_share = step.count == 1 ? 1 : Round(1 - spec.dampening),
      .nesterov = spec.kind == kNesterov,
  };
}

kernels::Rule AdagradRule(const OptimizerSpec& spec, Optimizer::Step step, size_t row_length) {
  const auto earlier_steps = static_cast<double>(step.count - 1);
  const float rate = Round(step.learning_rate / (1 + earlier_steps * spec.learning_rate_decay));
  // On rows of one weight the two rules are the same, and the plain one has no row to sum.
  if (spec.kind == kAdagrad || row_length == 1) return kernels::Adagrad{rate, Round(spec.epsilon)};
  return kernels::RowwiseAdagrad{rate, Round(spec.epsilon), row_length};
}

kernels::Rule RmspropRule(const OptimizerSpec& spec, Optimizer::Step step) {
  return kernels::Rmsprop{
      .rate = Round(step.learning_rate),
      .epsilon = Round(spec.epsilon),
      .average = AverageWithDecay(spec.alpha),
      .momentum = Round(spec.momentum),
      .centered = spec.centered,
      .has_momentum = spec.momentum > 0,
  };
}

// Adam divides by sqrt(v) / c + epsilon, and SparseAdam by (sqrt(v) + epsilon) / c. With c moved
// into the rate they are one kernel, and differ only in whether epsilon is multiplied by c.
kernels::Rule AdamRule(const OptimizerSpec& spec, Optimizer::Step step, bool is_table) {
  const auto count = static_cast<double>(step.count);
  const double mean_correction = 1 - std::pow(spec.beta1, count);
  const double root_correction = std::sqrt(1 - std::pow(spec.beta2, count));
  return kernels::Adam{
      .rate = Round(step.learning_rate * root_correction / mean_correction),
      .epsilon = Round(is_table ? spec.epsilon : spec.epsilon * root_correction),
      .mean = AverageWithDecay(spec.beta1),
      .mean_square = AverageWithDecay(spec.beta2),
      .weight_share = spec.kind == kAdamW ? Round(1 - step.learning_rate * spec.weight_decay) : 1,
      .amsgrad = spec.kind == kAmsgrad,
  };
}

kernels::Rule FtrlRule(const OptimizerSpec& spec, Optimizer::Step step) {
  return kernels::Ftrl{
      .rate = Round(step.learning_rate),
      .beta_plus_l2 = Round(spec.beta + spec.l2 * step.learning_rate),
      .l1 = Round(spec.l1 * step.learning_rate),
  };
}

kernels::Rule RuleFor(const OptimizerSpec& spec, Optimizer::Step step, bool is_table,
                      size_t row_length) {
  switch (spec.kind) {
    case kSgd:
      break;
    case kMomentum:
    case kNesterov:
      return MomentumRule(spec, step);
    case kAdagrad:
    case kRowwiseAdagrad:
      return AdagradRule(spec, step, row_length);
    case kRmsprop:
      return RmspropRule(spec, step);
    case kAdam:
    case kAdamW:
    case kAmsgrad:
      return AdamRule(spec, step, is_table);
    case kFtrl:
      return FtrlRule(spec, step);
  }
  return kernels::Sgd{Round(step.learning_rate)};
}

}  // namespace

Optimizer Optimizer::ForTable(const OptimizerSpec& spec) { return {spec, /*is_table=*/true, 0}; }

Optimizer Optimizer::ForDense(const OptimizerSpec& spec, size_t row_length) {
  return {spec, /*is_table=*/false, row_length};
}

size_t Optimizer::StateFloats(size_t width) const {
  switch (spec_.kind) {
    case kSgd:
      break;
    case kRowwiseAdagrad:
      return width / RowLength(width);
    case kMomentum:
    case kNesterov:
    case kAdagrad:
      return width;
    case kRmsprop:
      return width + (spec_.centered ? width : 0) + (spec_.momentum > 0 ? width : 0);
    case kAdam:
    case kAdamW:
    case kFtrl:
      return 2 * width;
    case kAmsgrad:
      return 3 * width;
  }
  return 0;
}

void Optimizer::InitializeState(float* block, size_t width) const {
  // A rule that takes an initial accumulator keeps its accumulators first; for the rest it is zero.
  const std::span state(block + width, StateFloats(width));
  const size_t accumulators = std::min(width, state.size());
  std::ranges::fill(state.first(accumulators), Round(spec_.initial_accumulator));
  std::ranges::fill(state.subspan(accumulators), 0.0F);
}

void Optimizer::Apply(Step step, size_t width, std::span<float* const> blocks,
                      std::span<const std::byte* const> gradients, const Rounding& rounding) const {
  // FTRL computes each weight afresh from its state, which would move it even at a rate of zero.
  if (spec_.kind == kFtrl && step.learning_rate == 0) return;
  const kernels::Batch batch = {
      .width = width,
      .block_floats = WeightFloats(rounding.storage, width) + StateFloats(width),
      .weight_decay = spec_.kind == kAdamW ? 0 : Round(spec_.weight_decay),
      .blocks = blocks,
      .gradients = gradients,
      .rounding = {rounding.storage, HashCombine(rounding.key, step.count), rounding.ids},
  };
  kernels::Apply(RuleFor(spec_, step, is_table_, RowLength(width)), batch);
}

}  // namespace tensorkeep
