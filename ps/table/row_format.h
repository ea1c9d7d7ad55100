#pragma once

#include <cstddef>

#include "core/floats.h"
#include "core/precision.h"
#include "optimizer/rounding.h"

namespace tensorkeep::ps {

// How a table's row lies in memory: weights of its storage type, then float32 optimizer state.
// Everywhere else a row is a block, which is all float32.
class RowFormat {
 public:
  RowFormat(Precision storage, size_t width, size_t state_floats)
      : storage_(storage), width_(width), state_floats_(state_floats) {}

  Precision storage() const { return storage_; }

  // Whether a row is the same as its block.
  bool is_plain() const { return storage_ == Precision::kFloat32; }

  size_t weight_floats() const { return optimizer::WeightFloats(storage_, width_); }
  size_t row_floats() const { return weight_floats() + state_floats_; }
  size_t block_floats() const { return width_ + state_floats_; }

  void GetWeights(const float* row, float* weights) const {
    if (is_plain()) return CopyFloats(weights, row, width_);
    Widen(storage_, reinterpret_cast<const std::byte*>(row), {weights, width_});
  }

  // Rounds to nearest.
  void SetWeights(float* row, const float* weights) const {
    Narrow(storage_, {weights, width_}, reinterpret_cast<std::byte*>(row));
  }

  void GetBlock(const float* row, float* block) const {
    if (is_plain()) return CopyFloats(block, row, block_floats());
    GetWeights(row, block);
    CopyFloats(block + width_, row + weight_floats(), state_floats_);
  }

  void SetBlock(float* row, const float* block) const {
    if (is_plain()) return CopyFloats(row, block, block_floats());
    SetWeights(row, block);
    CopyFloats(row + weight_floats(), block + width_, state_floats_);
  }

 private:
  Precision storage_;
  size_t width_;
  size_t state_floats_;
};

}  // namespace tensorkeep::ps
