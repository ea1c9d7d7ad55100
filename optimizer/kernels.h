#pragma once

#include <cstddef>
#include <span>
#include <variant>

// The SIMD half of Optimizer; private to this folder.
namespace tensorkeep::optimizer::kernels {

// Each rule holds one step's coefficients, with all that depends on the step count folded in.
// Its state is a list of planes, each a float for every weight, in the order given.

// No state.
struct Sgd {
  float rate;
};

// State: velocity.
struct Momentum {
  float rate;
  float momentum;
  float gradient_share;
  bool nesterov;
};

// State: sum of squares.
struct Adagrad {
  float rate;
  float epsilon;
};

// State: not a plane, but one sum of mean squares for each row.
struct RowwiseAdagrad {
  float rate;
  float epsilon;
  size_t row_length;
};

// An exponential moving average. The shares are rounded separately, since 1 - 0.999F is far from
// 0.001F.
struct Average {
  float old_share;
  float new_share;
};

// State: mean square; then the mean, if centered; then velocity, if there is momentum.
struct Rmsprop {
  float rate;
  float epsilon;
  Average average;
  float momentum;
  bool centered;
  bool has_momentum;
};

// State: mean; mean square; then the largest mean square so far, if amsgrad.
struct Adam {
  float rate;
  float epsilon;
  Average mean;
  Average mean_square;
  float weight_share;  // What decoupled decay leaves of a weight.
  bool amsgrad;
};

// State: the paper's n; its z times the rate. Scaled so, nothing is divided by the rate, and a
// change of rate does not rescale what was already learned.
struct Ftrl {
  float rate;
  float beta_plus_l2;  // Here and below, the penalties are also times the rate.
  float l1;
};

using Rule = std::variant<Sgd, Momentum, Adagrad, RowwiseAdagrad, Rmsprop, Adam, Ftrl>;

struct Batch {
  size_t width;         // How many weights to step, from each block's pointer on.
  size_t state_offset;  // From each of `states` to their state, in floats.
  size_t plane_floats;  // More than `width` if these are parts of blocks.
  size_t block_floats;  // What to prefetch.
  float weight_decay;   // This much of each weight is added to its gradient.
  std::span<float* const> blocks;
  std::span<float* const> states;  // The same, unless the weights are a widened copy.
  std::span<const std::byte* const> gradients;
};

// Runs the rule's kernel for the best instruction set that this CPU has.
void Apply(const Rule& rule, const Batch& batch);

}  // namespace tensorkeep::optimizer::kernels
