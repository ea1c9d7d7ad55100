#include "client/pooled_pull.h"

#include <algorithm>

#include "core/bags.h"

namespace tensorkeep::client {

void PooledPull::Finish() {
  const auto row = [&](size_t index) { return received.data() + (index * width); };
  if (parts) {
    std::ranges::fill(out, 0.0F);
    for (size_t part = 0; part < parts->bags().size(); ++part) {
      AddFloats(&out[parts->bags()[part] * width], row(part), width);
    }
  } else {
    size_t next = 0;
    SumBags(
        sizes, width, [&] { return row(route->RoutedAt(next++)); }, out);
  }
  ScaleBags(pooling, sizes, out);
}

}  // namespace tensorkeep::client
