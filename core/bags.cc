#include "core/bags.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/text.h"
#include "core/id_set.h"

namespace tensorkeep {

absl::Status CheckBags(const TensorSpec& table, size_t id_count, std::span<const uint32_t> sizes) {
  constexpr size_t kMostRowBytes = size_t{32} << 20;
  if (table.is_table() && std::accumulate(sizes.begin(), sizes.end(), size_t{0}) == id_count &&
      std::max(id_count, sizes.size()) * table.elements() * sizeof(float) <= kMostRowBytes) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the bags of a block for ", base::Quote(table.name), " must be a table's, add up to its ",
      id_count, " ids, and stand for at most ", kMostRowBytes >> 20, " MiB of rows"));
}

void SumBags(const base::Bytes& rows, size_t width, std::span<const uint32_t> bag_sizes,
             std::span<float> sums) {
  base::BytesReader reader(rows);
  std::vector<std::byte> scratch;
  SumBags(
      bag_sizes, width, [&] { return reader.View(width * sizeof(float), scratch); }, sums);
}

bool SumsStayFinite(std::span<const float> terms, size_t count) {
  const float limit = std::numeric_limits<float>::max() / 4 / static_cast<float>(count + 1);
  return std::ranges::count_if(terms, [&](float term) { return !(std::abs(term) <= limit); }) == 0;
}

RowsById SpreadOverIds(std::span<const int64_t> ids, std::span<const uint32_t> bag_sizes,
                       std::span<const float> bag_rows) {
  if (ids.empty()) return {};
  const size_t width = bag_rows.size() / bag_sizes.size();
  std::vector<const float*> terms;
  terms.reserve(ids.size());
  for (size_t bag = 0; bag < bag_sizes.size(); ++bag) {
    terms.insert(terms.end(), bag_sizes[bag], &bag_rows[bag * width]);
  }
  const std::vector<Repeat> repeats = FindRepeats(ids);
  const std::vector<uint32_t> firsts = FirstAppearances(ids.size(), repeats);
  RowsById sums{std::vector<int64_t>(firsts.size()), FloatBuffer(firsts.size() * width)};
  std::vector<uint32_t> row_at(ids.size());
  for (uint32_t row = 0; row < firsts.size(); ++row) {
    row_at[firsts[row]] = row;
    sums.ids[row] = ids[firsts[row]];
    CopyFloats(sums.values.data() + (row * width), terms[firsts[row]], width);
  }
  for (const Repeat& repeat : repeats) {
    AddFloats(sums.values.data() + (row_at[repeat.first] * width), terms[repeat.at], width);
  }
  return sums;
}

}  // namespace tensorkeep
