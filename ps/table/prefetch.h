#pragma once

#include <algorithm>
#include <cstddef>

#include "core/floats.h"

namespace tensorkeep::ps {

inline void PrefetchRow(const float* row, size_t width) {
  // The hardware follows a longer row by itself.
  constexpr size_t kMostFloats = 64;
  PrefetchLines(row, std::min(width, kMostFloats) * sizeof(float));
}

// Calls visit(i) for each i below `count`, having prefetched row_of(i) unless that is null.
template <class RowOf, class Visit>
void VisitPrefetched(size_t count, size_t width, const RowOf& row_of, const Visit& visit) {
  constexpr size_t kAhead = 32;
  for (size_t i = 0; i < count + kAhead; ++i) {
    if (const float* row = i < count ? row_of(i) : nullptr) PrefetchRow(row, width);
    if (i >= kAhead) visit(i - kAhead);
  }
}

}  // namespace tensorkeep::ps
