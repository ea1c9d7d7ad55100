#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/floats.h"
#include "core/precision.h"
#include "optimizer/rounding.h"
#include "ps/table/pages.h"
#include "ps/table/prefaulter.h"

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

  // Has the memory of the rows that will be allocated next made resident.
  void PrefaultAhead(Prefaulter& prefaulter);

  // To give the free rows' memory back, move each of the `used` rows whose number is not below
  // that, and then truncate.
  RowNumber MoveBelow(RowNumber used, RowNumber row);
  void Truncate(RowNumber used);

  float* operator[](RowNumber row) const {
    return starts_[row >> slab_bits_] + ((row & ((size_t{1} << slab_bits_) - 1)) * row_floats_);
  }

 private:
  struct Mapping {
    std::shared_ptr<Pages> pages;
    size_t first_slab;
    size_t slabs;
  };

  void MapMore();
  size_t slab_floats() const { return row_floats_ << slab_bits_; }

  size_t row_floats_;
  int slab_bits_;  // A slab has 2^slab_bits_ rows.
  std::vector<Mapping> mappings_;
  std::vector<float*> starts_;  // By slab.
  RowNumber fresh_ = 0;
  size_t prefaulted_ = 0;  // PrefaultAhead has seen to the rows below this.
  std::vector<RowNumber> freed_;
};

inline void PrefetchRow(const float* row, size_t width) {
  // The hardware follows a longer row by itself.
  constexpr size_t kMostFloats = 64;
  PrefetchLines(row, std::min(width, kMostFloats) * sizeof(float));
}

// Calls visit(i) for each i below `count`, having prefetched row_of(i) unless that is null.
template <class RowOf, class Visit>
void VisitPrefetched(size_t count, size_t width, const RowOf& row_of, const Visit& visit) {
  constexpr size_t kRowsAhead = 32;
  for (size_t i = 0; i < count + kRowsAhead; ++i) {
    if (const float* row = i < count ? row_of(i) : nullptr) PrefetchRow(row, width);
    if (i >= kRowsAhead) visit(i - kRowsAhead);
  }
}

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
