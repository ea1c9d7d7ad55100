#pragma once

#include <cstddef>
#include <span>

namespace tensorkeep::model {

// A matrix in the caller's memory.
struct MatrixView {
  // `values` as rows of `width`.
  static MatrixView Of(std::span<const float> values, size_t width) {
    return {values.data(), values.size() / width, width, width, 1};
  }

  MatrixView Transposed() const { return {data, columns, rows, column_step, row_step}; }
  MatrixView Rows(size_t begin, size_t end) const {
    return {At(begin, 0), end - begin, columns, row_step, column_step};
  }
  const float* At(size_t row, size_t column) const {
    return data + (row * row_step) + (column * column_step);
  }

  const float* data;
  size_t rows;
  size_t columns;
  size_t row_step;
  size_t column_step;
};

// Both products use the best instruction set that this CPU has. Each element adds its terms one by
// one, in order, so its bits depend only on its operands and on whether the CPU fuses multiply-add.
// `left` has at least one column, and `result` is row-major.
void SetToProduct(const MatrixView& left, const MatrixView& right, std::span<float> result);
void AddProduct(const MatrixView& left, const MatrixView& right, std::span<float> result);

}  // namespace tensorkeep::model
