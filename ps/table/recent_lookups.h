#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "ps/table/row_slabs.h"

namespace tensorkeep::ps {

// What a table's last reads found. A push nearly always follows a pull of the same ids. It can then
// skip the index, which is half of its cache and TLB misses, and need not draw the first values of
// new rows again. Thread-safe.
class RecentLookups {
 public:
  struct Found {
    // For as many of the first ids as were read. An id that was absent then may have a row now.
    std::vector<RowNumber> rows;
    // For as many of those as still have them: an absent id's first values, or null.
    std::vector<const float*> first_values;
    std::vector<std::vector<float>> owners;
  };

  explicit RecentLookups(size_t width) : width_(width) {}

  // `weights` are those that the read gave, or empty if first values are not worth keeping.
  void Add(std::span<const int64_t> ids, std::vector<RowNumber> rows,
           std::span<const float> weights);

  // The ids may have been added at once or in parts.
  Found Take(std::span<const int64_t> ids);

  // Call it when an id loses its row.
  void Clear();

 private:
  struct Lookup {
    std::vector<int64_t> ids;
    std::vector<RowNumber> rows;
    std::vector<float> first_values;  // Of each absent id in turn. May be empty.
  };

  void Append(Lookup lookup, Found& found) const;

  const size_t width_;
  base::Mutex mutex_;
  std::deque<Lookup> lookups_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  size_t id_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorkeep::ps
