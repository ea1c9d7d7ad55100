#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ps/table/pages.h"

namespace tensorkeep::ps {

// Where a row lies in its table's slabs. Half the size of a pointer, which keeps the index small.
using RowNumber = uint32_t;

// A table's rows, each with its optimizer state, packed into slabs. Needs its
// owner's lock.
class RowSlabs {
 public:
  explicit RowSlabs(size_t row_floats);

  size_t row_floats() const { return row_floats_; }

  // The row's content is arbitrary.
  RowNumber Allocate();
  void Free(RowNumber row) { freed_.push_back(row); }
  size_t free_rows() const { return freed_.size(); }

  // To give the free rows' memory back, move each of the `used` rows whose number is not below
  // that, and then truncate.
  RowNumber MoveBelow(RowNumber used, RowNumber row);
  void Truncate(RowNumber used);

  float* operator[](RowNumber row) const {
    return starts_[row >> slab_bits_] + ((row & ((size_t{1} << slab_bits_) - 1)) * row_floats_);
  }

 private:
  struct Mapping {
    Pages pages;
    size_t first_slab;
  };

  void MapMore();
  size_t slab_floats() const { return row_floats_ << slab_bits_; }

  size_t row_floats_;
  int slab_bits_;  // A slab has 2^slab_bits_ rows.
  std::vector<Mapping> mappings_;
  std::vector<float*> starts_;  // By slab.
  RowNumber fresh_ = 0;
  std::vector<RowNumber> freed_;
};

}  // namespace tensorkeep::ps
