#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tensorkeep/optimizer_spec.h"

// The SIMD half of Optimizer; private to this folder.
namespace tensorkeep::optimizer::kernels {

// All that a rule's coefficients may depend on.
struct StepInfo {
  const OptimizerSpec& spec;
  int64_t count = 1;         // The tensor's step number, from 1.
  double learning_rate = 0;  // Replaces the spec's.
  bool is_table = false;
  size_t row_length = 0;
};

// What a rule keeps after a block's weights. Checkpoints store it in this form.
struct StateShape {
  size_t planes = 0;     // Arrays with a float for each weight.
  bool rowwise = false;  // In place of planes, one float for each row.
};

struct Batch {
  size_t width;         // How many weights to step, from each block's pointer on.
  size_t state_offset;  // From each of `states` to its state, in floats.
  size_t plane_floats;  // More than `width` if these are parts of blocks.
  size_t block_floats;  // What to prefetch.
  std::span<float* const> blocks;
  std::span<float* const> states;  // Equal to `blocks`, unless those are a widened copy.
  std::span<const std::byte* const> gradients;
};

StateShape StateOf(const OptimizerSpec& spec);

// Runs the rule's kernel for the best instruction set that this CPU has.
void Apply(const StepInfo& step, const Batch& batch);

}  // namespace tensorkeep::optimizer::kernels
