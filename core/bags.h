#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/floats.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"

// Pooling, as the client and the shards both do it. A bag is a run of ids, which may repeat.
namespace tensorkeep {

// The most that the float32 rows of a push's bagged ids may take on one shard, where they cost far
// more than on the wire.
inline constexpr size_t kMaxSpreadBytes = size_t{256} << 20;

// Whether a block of `table` with `id_count` ids may be cut into these bags.
absl::Status CheckBags(const TensorSpec& table, size_t id_count, std::span<const uint32_t> sizes);

// The sum of each bag. next_row() points at the row of each of their ids in turn, and need not be
// aligned. Sync mode's bits depend on this order.
template <class NextRow>
void SumBags(std::span<const uint32_t> bag_sizes, size_t width, const NextRow& next_row,
             std::span<float> sums) {
  for (size_t bag = 0; bag < bag_sizes.size(); ++bag) {
    const std::span<float> sum = sums.subspan(bag * width, width);
    std::ranges::fill(sum, 0.0F);
    for (uint32_t i = 0; i < bag_sizes[bag]; ++i) {
      AddScaled(sum, 1, reinterpret_cast<const std::byte*>(next_row()));
    }
  }
}

// Sums each bag of `rows`, which lie one after the other.
void SumBags(const base::Bytes& rows, size_t width, std::span<const uint32_t> bag_sizes,
             std::span<float> sums);

// Whether sums of `count` terms like these are finite, however they are rounded.
bool SumsStayFinite(std::span<const float> terms, size_t count);

struct RowsById {
  std::vector<int64_t> ids;  // Distinct.
  FloatBuffer values{0};
};

// The backward pass of a sum: gives each id the sum of its bags' rows. Its terms are added in the
// order given, so its bits do not depend on which other ids are present.
RowsById SpreadOverIds(std::span<const int64_t> ids, std::span<const uint32_t> bag_sizes,
                       std::span<const float> bag_rows);

}  // namespace tensorkeep
