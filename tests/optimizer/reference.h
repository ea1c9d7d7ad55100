#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "tensorkeep/optimizer_spec.h"

namespace tensorkeep::optimizer {

// The update rules as they are published: one weight at a time, in double precision, with none of
// the kernels' rearrangements.
class ReferenceOptimizer {
 public:
  ReferenceOptimizer(const OptimizerSpec& spec, bool is_table, size_t row_length,
                     std::span<const float> weights);

  void Step(std::span<const float> gradient);

  size_t size() const { return cells_.size(); }
  double weight(size_t index) const { return cells_[index].weight; }

 private:
  struct Cell {
    double weight = 0;
    double sum_of_squares = 0;
    double velocity = 0;
    double mean = 0;
    double mean_square = 0;
    double largest_mean_square = 0;
    double z = 0;
  };

  void StepCell(Cell& cell, double g, double row_mean_square) const;
  void Momentum(Cell& cell, double g) const;
  void Adagrad(Cell& cell, double g, double square) const;
  void Rmsprop(Cell& cell, double g) const;
  void Adam(Cell& cell, double g) const;
  void Ftrl(Cell& cell, double g) const;

  OptimizerSpec spec_;
  bool is_table_;
  size_t row_length_;
  int step_ = 0;
  std::vector<Cell> cells_;
};

}  // namespace tensorkeep::optimizer
