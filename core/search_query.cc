#include "core/search_query.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "core/floats.h"

namespace tensorkeep {

absl::Status Validate(const SearchQuery& query, const TensorSpec& table) {
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError(
        absl::StrFormat("cannot search %s: %s", base::Quote(table.name), why));
  };
  if (!table.is_table()) return refuse("it is a dense tensor, and has no rows");
  const size_t width = table.elements();
  const size_t count = query.vectors.size() / width;
  if (query.vectors.size() % width != 0) {
    return refuse(absl::StrFormat("each query needs %d values, as its rows have", width));
  }
  if (query.k < 1) return refuse("k must be at least 1");
  if (std::max({query.vectors.size(), query.excluded.size(), count * query.k}) > kMaxSearchSize) {
    return refuse(
        absl::StrFormat("one call takes up to %d values, excluded ids, and neighbours; send fewer "
                        "queries at a time",
                        kMaxSearchSize));
  }
  if (!AllFinite(std::as_bytes(std::span(query.vectors)))) return refuse("a query has NaN or Inf");
  const std::vector<uint32_t>& counts = query.excluded_counts;
  if (!counts.empty() &&
      (counts.size() != count ||
       std::accumulate(counts.begin(), counts.end(), size_t{0}) != query.excluded.size())) {
    return refuse("give one list of excluded ids for all queries, or one for each");
  }
  return absl::OkStatus();
}

void KeepNearest(std::vector<Neighbour>& neighbours, size_t k) {
  const auto kept = neighbours.begin() + static_cast<ptrdiff_t>(std::min(k, neighbours.size()));
  std::ranges::partial_sort(neighbours, kept, IsNearer);
  neighbours.erase(kept, neighbours.end());
}

}  // namespace tensorkeep
