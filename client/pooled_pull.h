#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "client/bag_route.h"
#include "client/route.h"
#include "core/floats.h"

namespace tensorkeep::client {

// One table's bags during a pull. The replies fill `received`: with the sum of each part if the
// shards pool, or else with the row of each routed id.
struct PooledPull {
  // Pools what was received into one row for each bag.
  void Finish();

  Bags::Pooling pooling;
  size_t width;
  std::span<float> out;
  std::vector<uint32_t> sizes;
  std::shared_ptr<const Route> route;
  std::optional<BagRoute> parts;
  FloatBuffer received{0};
};

}  // namespace tensorkeep::client
