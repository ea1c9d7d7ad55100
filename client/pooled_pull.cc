#include "client/pooled_pull.h"

#include <algorithm>

namespace tensorkeep {

void PooledPull::Finish() {
  const auto row = [&](size_t index) { return received.data() + (index * width); };
  if (!parts) {
    size_t next = 0;
    return PoolRows(
        pooling, sizes, width, [&] { return row(route->RoutedAt(next++)); }, out);
  }
  std::ranges::fill(out, 0.0F);
  for (size_t part = 0; part < parts->bags().size(); ++part) {
    AddFloats(&out[parts->bags()[part] * width], row(part), width);
  }
  for (size_t bag = 0; bag < sizes.size(); ++bag) {
    const float factor = PoolingFactor(pooling, sizes[bag]);
    for (float& value : out.subspan(bag * width, width)) value *= factor;
  }
}

}  // namespace tensorkeep
