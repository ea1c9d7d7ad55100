#include "ps/row_slabs.h"

#include <algorithm>
#include <bit>

namespace tensorkeep {
namespace {

// Large enough that a slab's last, partial huge page is a small part of it.
constexpr size_t kLeastSlabBytes = size_t{64} << 20;

}  // namespace

RowSlabs::RowSlabs(size_t row_floats)
    : row_floats_(row_floats),
      slab_bits_(
          static_cast<int>(std::bit_width((kLeastSlabBytes - 1) / (row_floats * sizeof(float))))) {}

RowNumber RowSlabs::Allocate() {
  if (!freed_.empty()) {
    const RowNumber row = freed_.back();
    freed_.pop_back();
    return row;
  }
  if (fresh_ >> slab_bits_ == slabs_.size()) {
    const size_t small_prefix = slabs_.empty() ? kHugePageBytes : 0;
    slabs_.emplace_back((row_floats_ * sizeof(float)) << slab_bits_, small_prefix);
    starts_.push_back(reinterpret_cast<float*>(slabs_.back().data()));
  }
  return fresh_++;
}

RowNumber RowSlabs::MoveBelow(RowNumber used, RowNumber row) {
  while (freed_.back() >= used) freed_.pop_back();
  const RowNumber hole = Allocate();
  std::copy_n((*this)[row], row_floats_, (*this)[hole]);
  return hole;
}

void RowSlabs::Truncate(RowNumber used) {
  freed_ = std::vector<RowNumber>();
  fresh_ = used;
  const size_t full_slabs = used >> slab_bits_;
  const size_t rest = used - (full_slabs << slab_bits_);
  while (slabs_.size() > full_slabs + (rest > 0 ? 1 : 0)) slabs_.pop_back();
  starts_.resize(slabs_.size());
  if (rest > 0) slabs_.back().DiscardFrom(rest * row_floats_ * sizeof(float));
}

}  // namespace tensorkeep
