#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensorkeep/search.h"
#include "tensorkeep/status.h"

// Exact nearest neighbours, by a pass over all rows.
namespace tensorkeep::search {

// The written rows of one partition of a table, in any order.
struct Rows {
  // Returns where the row's weights go. It may first flush the rows so far.
  float* Add(int64_t id, size_t width);

  std::vector<int64_t> ids;
  std::vector<float> weights;
  // Set if there are so few queries that copying a row costs more than searching it. A source may
  // pass it rows of floats where they lie, and then leave those out of the two above.
  std::function<void(std::span<const int64_t> ids, std::span<const float* const> rows)> in_place;
  // Searches the rows so far, and clears them, so that a large partition takes little memory.
  std::function<void(Rows&)> flush;
};

// Returns a partition's rows. It may fill `room`, whose memory is reused, and return that.
using RowSource = absl::FunctionRef<absl::StatusOr<const Rows*>(int32_t partition, Rows& room)>;

// Calls `source` once for each partition: on TBB's threads if `parallel`, so that it must not wait
// for a disk. `query` is valid for rows of this width. The result depends on the rows alone, not on
// their order, the threads or the CPU. A score that is NaN counts as minus infinity.
absl::StatusOr<std::vector<std::vector<Neighbour>>> Search(const SearchQuery& query, size_t width,
                                                           RowSource source, bool parallel);

}  // namespace tensorkeep::search
