#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.h"
#include "optimizer/rounding.h"
#include "tensorkeep/optimizer_spec.h"

namespace tensorkeep::optimizer {

// Applies an update rule to blocks. A block is `width` weights followed by StateFloats(width)
// floats of state: a table's row, or a slice of a dense tensor. The result has the same bits on
// every instruction set, however the weights are cut into blocks and the blocks into batches.
// Immutable and thread-safe.
class Optimizer {
 public:
  struct Step {
    int64_t count;         // The tensor's step number, from 1.
    double learning_rate;  // Replaces the spec's. Finite and not negative.
  };

  // `spec` must be valid. The Adam family places epsilon as torch.optim.SparseAdam does.
  static Optimizer ForTable(const OptimizerSpec& spec);

  // `spec` must be valid. `row_length` matters only to row-wise Adagrad, which keeps one
  // accumulator for that many weights; every width must then be a multiple of it.
  static Optimizer ForDense(const OptimizerSpec& spec, size_t row_length);

  size_t StateFloats(size_t width) const;

  // Sets a new block's state. Neither reads nor writes its weights.
  void InitializeState(float* block, size_t width) const;

  // Steps blocks[i] by gradients[i], which points at `width` float32 values of any alignment. The
  // blocks must be distinct. They may lie anywhere in memory: each is prefetched ahead of its turn.
  void Apply(Step step, size_t width, std::span<float* const> blocks,
             std::span<const std::byte* const> gradients, const Rounding& rounding = {}) const;

  // Steps one block of a dense tensor, by a gradient that may lie in pieces. It copies only the
  // values, or the rows of row-wise Adagrad, that straddle two of them.
  void ApplyInPieces(Step step, size_t width, float* block, const base::Bytes& gradient) const;

 private:
  Optimizer(const OptimizerSpec& spec, bool is_table, size_t row_length);

  size_t RowLength(size_t width) const { return is_table_ ? width : row_length_; }

  OptimizerSpec spec_;
  bool is_table_;
  size_t row_length_;
  size_t planes_;  // The state's floats for each weight.
  bool rowwise_;   // Whether the state is one float for each row instead.
};

}  // namespace tensorkeep::optimizer
