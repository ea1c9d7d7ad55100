// The update rules; private to this folder. Highway includes this file once for each instruction
// set, and toggles its guard.
//
// A rule is a struct with the shape of its `state`, one step's coefficients, and a Step() with its
// formula. To add one, write its struct, and add its case to WithRule() at the end of this file.
//
// Every instruction set must give the same bits. So a formula uses only correctly rounded
// operations, fuses none (no MulAdd, no approximate reciprocal), and sums in one fixed order.
#if defined(TENSORKEEP_OPTIMIZER_RULES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENSORKEEP_OPTIMIZER_RULES_INL_H
#undef TENSORKEEP_OPTIMIZER_RULES_INL_H
#else
#define TENSORKEEP_OPTIMIZER_RULES_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <cstddef>

#include "optimizer/kernels.h"
#include "optimizer/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE {

// Coefficients are worked out in double precision and rounded once, as PyTorch's are.
inline float Round(double value) { return static_cast<float>(value); }

struct Sgd : StepInfo {
  StateShape state = {};
  float rate = Round(learning_rate);
  float decay = Round(spec.weight_decay);

  void Step(const Block& block) const {
    ForEachVector(block, [&](auto at) { at.Descend(rate, at.Gradient(decay)); });
  }
};

struct Momentum : StepInfo {
  StateShape state = {.planes = 1};  // The velocity.
  float rate = Round(learning_rate);
  float decay = Round(spec.weight_decay);
  float momentum = Round(spec.momentum);
  float gradient_share = count == 1 ? 1 : Round(1 - spec.dampening);
  bool nesterov = spec.kind == OptimizerKind::kNesterov;

  void Step(const Block& block) const {
    ForEachVector(block, [&](auto at) {
      const auto g = at.Gradient(decay);
      const auto velocity = at.Accumulate(0, momentum, Mul(at.Splat(gradient_share), g));
      at.Descend(rate, nesterov ? Add(g, Mul(at.Splat(momentum), velocity)) : velocity);
    });
  }
};

inline float AdagradRate(const StepInfo& step) {
  const auto earlier_steps = static_cast<double>(step.count - 1);
  return Round(step.learning_rate / (1 + earlier_steps * step.spec.learning_rate_decay));
}

struct Adagrad : StepInfo {
  StateShape state = {.planes = 1};  // The sum of squares.
  float rate = AdagradRate(*this);
  float decay = Round(spec.weight_decay);
  float epsilon = Round(spec.epsilon);

  void Step(const Block& block) const {
    ForEachVector(block, [&](auto at) {
      const auto g = at.Gradient(decay);
      const auto sum = at.Accumulate(0, 1, Mul(g, g));
      at.Descend(rate, Div(g, Add(Sqrt(sum), at.Splat(epsilon))));
    });
  }
};

struct RowwiseAdagrad : StepInfo {
  StateShape state = {.rowwise = true};  // The sum of the row's mean squares.
  float rate = AdagradRate(*this);
  float decay = Round(spec.weight_decay);
  float epsilon = Round(spec.epsilon);

  void Step(const Block& block) const {
    if (block.width == row_length) return StepRow(block);  // The width may be a constant.
    Block row = block;
    row.width = row_length;
    for (size_t first = 0; first < block.width; first += row_length, ++row.state) {
      row.weights = block.weights + first;
      row.gradient = block.gradient + first * sizeof(float);
      StepRow(row);
    }
  }

  void StepRow(const Block& row) const {
    *row.state += MeanSquareOfGradient(row);
    const float divisor = std::sqrt(*row.state) + epsilon;
    ForEachVector(row,
                  [&](auto at) { at.Descend(rate, Div(at.Gradient(decay), at.Splat(divisor))); });
  }

  // Element i goes to partial sum i mod kMaxLanes, whatever the width of the vectors.
  float MeanSquareOfGradient(const Block& row) const {
    std::array<float, kMaxLanes> sums{};
    ForEachVector(row, [&](auto at) {
      const auto g = at.Gradient(decay);
      float* sum = &sums[at.offset() % kMaxLanes];
      at.Store(sum, Add(at.Load(sum), Mul(g, g)));
    });
    static_assert(kMaxLanes == 16);
    const hn::CappedTag<float, 4> tag;
    for (size_t i = 0; i < 4; i += hn::Lanes(tag)) {
      const auto from = [&](size_t offset) { return hn::LoadU(tag, &sums[i + offset]); };
      hn::StoreU(Add(Add(from(0), from(8)), Add(from(4), from(12))), tag, &sums[i]);
    }
    return ((sums[0] + sums[2]) + (sums[1] + sums[3])) / static_cast<float>(row.width);
  }
};

struct Rmsprop : StepInfo {
  bool centered = spec.centered;
  bool has_momentum = spec.momentum > 0;
  // The mean square; then the mean, if centered; then the velocity, if there is momentum.
  StateShape state = {.planes = 1U + (centered ? 1 : 0) + (has_momentum ? 1 : 0)};
  float rate = Round(learning_rate);
  float decay = Round(spec.weight_decay);
  float epsilon = Round(spec.epsilon);
  float momentum = Round(spec.momentum);
  Average average = Average::WithDecay(spec.alpha);

  void Step(const Block& block) const {
    ForEachVector(block, [&](auto at) {
      const auto g = at.Gradient(decay);
      auto spread = at.UpdateAverage(0, average, Mul(g, g));
      if (centered) {
        // Rounding can take the variance of a steady gradient below zero.
        const auto mean = at.UpdateAverage(1, average, g);
        spread = Max(Sub(spread, Mul(mean, mean)), at.Splat(0));
      }
      auto step = Div(g, Add(Sqrt(spread), at.Splat(epsilon)));
      if (has_momentum) step = at.Accumulate(centered ? 2 : 1, momentum, step);
      at.Descend(rate, step);
    });
  }
};

// Adam divides by sqrt(v) / c + epsilon, and SparseAdam by (sqrt(v) + epsilon) / c. With c moved
// into the rate they are one formula, and differ only in whether epsilon is multiplied by c.
struct Adam : StepInfo {
  bool amsgrad = spec.kind == OptimizerKind::kAmsgrad;
  bool decoupled = spec.kind == OptimizerKind::kAdamW;
  // The mean; the mean square; then the largest mean square so far, if amsgrad.
  StateShape state = {.planes = amsgrad ? 3U : 2U};
  double mean_correction = 1 - std::pow(spec.beta1, static_cast<double>(count));
  double root_correction = std::sqrt(1 - std::pow(spec.beta2, static_cast<double>(count)));
  float rate = Round(learning_rate * root_correction / mean_correction);
  float decay = decoupled ? 0 : Round(spec.weight_decay);
  float weight_share = decoupled ? Round(1 - learning_rate * spec.weight_decay) : 1;
  float epsilon = Round(is_table ? spec.epsilon : spec.epsilon * root_correction);
  Average first = Average::WithDecay(spec.beta1);
  Average second = Average::WithDecay(spec.beta2);

  void Step(const Block& block) const {
    ForEachVector(block, [&](auto at) {
      const auto g = at.Gradient(decay);
      const auto decayed = Mul(at.Splat(weight_share), at.Weight());
      const auto mean = at.UpdateAverage(0, first, g);
      auto square = at.UpdateAverage(1, second, Mul(g, g));
      if (amsgrad) {
        square = Max(square, at.State(2));
        at.SetState(2, square);
      }
      const auto step = Div(mean, Add(Sqrt(square), at.Splat(epsilon)));
      at.SetWeight(Sub(decayed, Mul(at.Splat(rate), step)));
    });
  }
};

// The paper's z and its penalties are kept multiplied by the rate. So nothing is divided by the
// rate, and a change of rate does not rescale what was already learned.
struct Ftrl : StepInfo {
  StateShape state = {.planes = 2};  // The paper's n, and its z.
  float rate = Round(learning_rate);
  float decay = Round(spec.weight_decay);
  float beta_plus_l2 = Round(spec.beta + spec.l2 * learning_rate);
  float l1 = Round(spec.l1 * learning_rate);

  void Step(const Block& block) const {
    ForEachVector(block, [&](auto at) {
      const auto g = at.Gradient(decay);
      const auto old_root = Sqrt(at.State(0));
      const auto root = Sqrt(at.Accumulate(0, 1, Mul(g, g)));
      const auto pull = Mul(Sub(root, old_root), at.Weight());
      const auto z = at.Accumulate(1, 1, Sub(Mul(at.Splat(rate), g), pull));
      const auto penalty = Min(Max(z, at.Splat(-l1)), at.Splat(l1));
      // Adding zero turns -0 into 0: instruction sets disagree on which of the two is larger.
      const auto excess = Add(Sub(penalty, z), at.Splat(0));
      at.SetWeight(Div(excess, Add(root, at.Splat(beta_plus_l2))));
    });
  }
};

// Calls visit(rule) with the rule that the step's spec names.
template <class Visit>
void WithRule(const StepInfo& step, const Visit& visit) {
  switch (step.spec.kind) {
    case OptimizerKind::kSgd:
      return visit(Sgd{step});
    case OptimizerKind::kMomentum:
    case OptimizerKind::kNesterov:
      return visit(Momentum{step});
    case OptimizerKind::kAdagrad:
      return visit(Adagrad{step});
    case OptimizerKind::kRowwiseAdagrad:
      // On rows of one weight the two rules are the same, and the plain one has no row to sum.
      return step.row_length == 1 ? visit(Adagrad{step}) : visit(RowwiseAdagrad{step});
    case OptimizerKind::kRmsprop:
      return visit(Rmsprop{step});
    case OptimizerKind::kAdam:
    case OptimizerKind::kAdamW:
    case OptimizerKind::kAmsgrad:
      return visit(Adam{step});
    case OptimizerKind::kFtrl:
      return visit(Ftrl{step});
  }
}

}  // namespace tensorkeep::optimizer::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
