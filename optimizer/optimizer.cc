#include "optimizer/optimizer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/floats.h"
#include "core/hash.h"
#include "optimizer/kernels.h"

namespace tensorkeep::optimizer {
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

// FTRL computes each weight afresh from its state, which would move it even at a rate of zero.
bool ChangesNothing(const OptimizerSpec& spec, Optimizer::Step step) {
  return spec.kind == kFtrl && step.learning_rate == 0;
}

float DecayInGradient(const OptimizerSpec& spec) {
  return spec.kind == kAdamW ? 0 : Round(spec.weight_decay);
}

// Three tight passes, over runs that stay in the cache, are faster than one long chain for each
// row.
void ApplyAndRound(const kernels::Rule& rule, const kernels::Batch& all, const Rounding& rounding) {
  constexpr size_t kRunFloats = 4096;
  constexpr size_t kMostRows = 256;
  const size_t run = std::min({1 + (kRunFloats / all.width), kMostRows, all.blocks.size()});
  FloatBuffer widened(run * all.width);
  std::vector<float*> copies(run);
  for (size_t i = 0; i < run; ++i) copies[i] = widened.data() + (i * all.width);
  kernels::Batch batch = all;
  batch.block_floats = 1;
  for (size_t first = 0; first < all.blocks.size(); first += run) {
    const size_t count = std::min(run, all.blocks.size() - first);
    const std::span<float* const> rows = all.blocks.subspan(first, count);
    batch.blocks = std::span(copies).first(count);
    batch.states = rows;
    batch.gradients = all.gradients.subspan(first, count);
    kernels::WidenRows(rounding.storage, all.width, all.block_floats, rows, widened.data());
    kernels::Apply(rule, batch);
    kernels::RoundRows({rounding.storage, rounding.key, rounding.ids.subspan(first, count)},
                       all.width, widened.data(), rows);
  }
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
  if (ChangesNothing(spec_, step)) return;
  const size_t weight_floats = WeightFloats(rounding.storage, width);
  const kernels::Rule rule = RuleFor(spec_, step, is_table_, RowLength(width));
  const kernels::Batch batch = {
      .width = width,
      .state_offset = weight_floats,
      .plane_floats = width,
      .block_floats = weight_floats + StateFloats(width),
      .weight_decay = DecayInGradient(spec_),
      .blocks = blocks,
      .states = blocks,
      .gradients = gradients,
  };
  if (rounding.storage == Precision::kFloat32) return kernels::Apply(rule, batch);
  ApplyAndRound(rule, batch,
                {rounding.storage, HashCombine(rounding.key, step.count), rounding.ids});
}

void Optimizer::ApplyInPieces(Step step, size_t width, float* block,
                              const base::Bytes& gradient) const {
  if (ChangesNothing(spec_, step)) return;
  const kernels::Rule rule = RuleFor(spec_, step, is_table_, RowLength(width));
  const size_t sharing_state = spec_.kind == kRowwiseAdagrad ? RowLength(width) : 1;
  base::BytesReader reader(gradient);
  std::vector<std::byte> scratch;
  for (size_t first = 0; first < width;) {
    const size_t whole = reader.Contiguous().size() / sizeof(float) / sharing_state;
    const size_t count = std::max<size_t>(whole, 1) * sharing_state;
    float* const weights = block + first;
    const std::byte* const values = reader.View(count * sizeof(float), scratch);
    kernels::Apply(rule, {.width = count,
                          .state_offset = width - first + (first / sharing_state),
                          .plane_floats = width,
                          .block_floats = 1,
                          .weight_decay = DecayInGradient(spec_),
                          .blocks = {&weights, 1},
                          .states = {&weights, 1},
                          .gradients = {&values, 1}});
    first += count;
  }
}

}  // namespace tensorkeep::optimizer
