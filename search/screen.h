#pragma once

#include <cstddef>

#include "base/cpu.h"

namespace tensorkeep::search {

// Some rows, to be multiplied with some queries in single precision. The product only rules pairs
// out: its rounding, which varies with the CPU and the matrices' sizes, never reaches a result.
struct Screening {
  size_t width;
  const float* rows;              // [row_count, width], unless they are scattered.
  const float* const* scattered;  // Null, or where each row is.
  size_t row_count;
  const float* queries;  // [query_count, width], each scaled to length 1 unless it is all zeros.
  size_t query_count;
  bool cosine;

  // For each scaled query, the least score that is of interest.
  const float* bars;
  // Gets every pair whose exact score may reach its bar, and may raise that bar.
  void (*consider)(void* context, size_t query, size_t row);
  void* context;
};

using Screen = void (*)(const Screening&);

// The copies of screen_per_level.cc.
TK_DECLARE_AT_EACH_CPU_LEVEL(Screen, kScreen)

}  // namespace tensorkeep::search
