#include "core/bags.h"

#include <algorithm>
#include <numeric>

#include "core/id_set.h"
#include "core/text.h"

namespace tensorkeep {

absl::Status CheckBags(const TensorSpec& table, size_t id_count, std::span<const uint32_t> sizes) {
  constexpr size_t kMostRowBytes = size_t{32} << 20;
  if (table.is_table() && std::accumulate(sizes.begin(), sizes.end(), size_t{0}) == id_count &&
      std::max(id_count, sizes.size()) * table.elements() * sizeof(float) <= kMostRowBytes) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the bags of a block for ", Quote(table.name), " must be a table's, add up to its ", id_count,
      " ids, and stand for at most ", kMostRowBytes >> 20, " MiB of rows"));
}

FloatBuffer SumBags(const Bytes& rows, size_t width, std::span<const uint32_t> bag_sizes) {
  FloatBuffer sums(bag_sizes.size() * width);
  std::ranges::fill(sums.span(), 0.0F);
  BytesReader reader(rows);
  std::vector<std::byte> scratch;
  for (size_t bag = 0; bag < bag_sizes.size(); ++bag) {
    const std::span<float> sum = sums.span().subspan(bag * width, width);
    for (uint32_t i = 0; i < bag_sizes[bag]; ++i) {
      AddScaled(sum, 1, reader.View(sum.size_bytes(), scratch));
    }
  }
  return sums;
}

RowsById SpreadOverIds(std::span<const int64_t> ids, std::span<const uint32_t> bag_sizes,
                       std::span<const float> bag_rows) {
  if (ids.empty()) return {};
  const size_t width = bag_rows.size() / bag_sizes.size();
  const DistinctIds distinct(ids);
  RowsById sums{{distinct.ids().begin(), distinct.ids().end()},
                std::vector<float>(distinct.ids().size() * width)};
  const uint32_t* position = distinct.positions().data();
  const float* row = bag_rows.data();
  for (const uint32_t size : bag_sizes) {
    for (uint32_t i = 0; i < size; ++i) AddFloats(&sums.values[*position++ * width], row, width);
    row += width;
  }
  return sums;
}

}  // namespace tensorkeep
