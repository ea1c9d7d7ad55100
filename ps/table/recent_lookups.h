#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "ps/table/row_slabs.h"

namespace tensorkeep::ps {

// The rows that a table's last few reads found. A push nearly always follows a pull of the same
// ids, and can then skip the index, which is half of its cache and TLB misses. Thread-safe.
class RecentLookups {
 public:
  void Add(std::span<const int64_t> ids, std::vector<RowNumber> rows);

  // The rows of as many of the first ids as were added, at once or in parts.
  // An id that was absent then may have a row now.
  std::vector<RowNumber> Take(std::span<const int64_t> ids);

  // Call it when an id loses its row.
  void Clear();

 private:
  struct Lookup {
    std::vector<int64_t> ids;
    std::vector<RowNumber> rows;
  };

  base::Mutex mutex_;
  std::deque<Lookup> lookups_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
  size_t id_count_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorkeep::ps
