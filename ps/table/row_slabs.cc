#include "ps/table/row_slabs.h"

#include <algorithm>
#include <bit>

namespace tensorkeep::ps {
namespace {

// A table maps an eighth more at a time, so that it never maps much more than it uses. From this
// size on, a mapping's last, partial huge page is a small part of it.
constexpr size_t kSlabsPerNewSlab = 8;
constexpr size_t kMostSlabsInAMapping = 32;

}  // namespace

RowSlabs::RowSlabs(size_t row_floats)
    : row_floats_(row_floats),
      slab_bits_(
          static_cast<int>(std::bit_width((kHugePageBytes - 1) / (row_floats * sizeof(float))))) {}

void RowSlabs::MapMore() {
  const size_t count =
      std::clamp<size_t>(starts_.size() / kSlabsPerNewSlab, 1, kMostSlabsInAMapping);
  const size_t small_prefix = starts_.empty() ? kHugePageBytes : 0;
  mappings_.push_back({Pages(count * slab_floats() * sizeof(float), small_prefix), starts_.size()});
  auto* const first = reinterpret_cast<float*>(mappings_.back().pages.data());
  for (size_t slab = 0; slab < count; ++slab) starts_.push_back(first + (slab * slab_floats()));
}

RowNumber RowSlabs::Allocate() {
  if (!freed_.empty()) {
    const RowNumber row = freed_.back();
    freed_.pop_back();
    return row;
  }
  if (fresh_ >> slab_bits_ == starts_.size()) MapMore();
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
  for (; !mappings_.empty(); mappings_.pop_back()) {
    Mapping& last = mappings_.back();
    if (const size_t first_row = last.first_slab << slab_bits_; first_row < used) {
      return last.pages.Discard((used - first_row) * row_floats_ * sizeof(float));
    }
    starts_.resize(last.first_slab);
  }
}

}  // namespace tensorkeep::ps
