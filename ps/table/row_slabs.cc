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
  const size_t bytes = count * slab_floats() * sizeof(float);
  mappings_.push_back({std::make_shared<Pages>(bytes, small_prefix), starts_.size(), count});
  auto* const first = reinterpret_cast<float*>(mappings_.back().pages->data());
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

void RowSlabs::PrefaultAhead(Prefaulter& prefaulter) {
  constexpr size_t kLeastBytes = 32 << 10;  // Less is not worth waking a thread.
  const size_t row_bytes = row_floats_ * sizeof(float);
  const size_t end = fresh_ + std::min<size_t>(fresh_ / 3, kHugePageBytes / row_bytes);
  size_t begin = std::max<size_t>(prefaulted_, fresh_);
  if (begin * row_bytes + kLeastBytes > end * row_bytes) return;
  while (starts_.size() << slab_bits_ < end) MapMore();
  prefaulted_ = end;
  for (const Mapping& mapping : mappings_) {
    const size_t first = mapping.first_slab << slab_bits_;
    const size_t last = std::min(end, first + (mapping.slabs << slab_bits_));
    if (begin >= last) continue;
    prefaulter.Add(mapping.pages, (begin - first) * row_bytes, (last - first) * row_bytes);
    begin = last;
  }
}

RowNumber RowSlabs::MoveBelow(RowNumber used, RowNumber row) {
  while (freed_.back() >= used) freed_.pop_back();
  const RowNumber hole = Allocate();
  std::copy_n((*this)[row], row_floats_, (*this)[hole]);
  return hole;
}

void RowSlabs::Truncate(RowNumber used) {
  freed_ = std::vector<RowNumber>();
  prefaulted_ = fresh_ = used;
  for (; !mappings_.empty(); mappings_.pop_back()) {
    Mapping& last = mappings_.back();
    if (const size_t first_row = last.first_slab << slab_bits_; first_row < used) {
      return last.pages->Discard((used - first_row) * row_floats_ * sizeof(float));
    }
    starts_.resize(last.first_slab);
  }
}

}  // namespace tensorkeep::ps
