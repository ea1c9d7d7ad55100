#include "client/pooled_pull.h"

#include <algorithm>

namespace tensorkeep {

void PooledPull::Finish() {
  std::ranges::fill(out, 0.0F);
  const auto add = [&](size_t bag, size_t row) {
    AddFloats(&out[bag * width], received.data() + (row * width), width);
  };
  if (parts) {
    for (size_t part = 0; part < parts->bags().size(); ++part) add(parts->bags()[part], part);
  }
  size_t next_id = 0;
  for (size_t bag = 0; bag < sizes.size(); ++bag) {
    for (uint32_t i = 0; !parts && i < sizes[bag]; ++i) add(bag, route->RoutedAt(next_id++));
    const float factor = PoolingFactor(pooling, sizes[bag]);
    for (float& value : out.subspan(bag * width, width)) value *= factor;
  }
}

}  // namespace tensorkeep
