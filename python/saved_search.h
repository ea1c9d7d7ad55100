#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/blocks/reader.h"
#include "search/search.h"

namespace tensorkeep::python {

// Searches a checkpoint's tables. It keeps the last one in memory, unless that is large, as reading
// takes far longer than searching. Thread-safe.
class SavedSearch {
 public:
  absl::StatusOr<std::vector<std::vector<Neighbour>>> Search(
      const checkpoint::CheckpointReader& reader, const std::string& table,
      const SearchQuery& query);

 private:
  struct Kept {
    std::string table;
    std::vector<search::Rows> partitions;
  };

  absl::StatusOr<std::shared_ptr<const Kept>> Keep(const checkpoint::CheckpointReader& reader,
                                                   const TensorSpec& table);

  base::Mutex mutex_;
  std::shared_ptr<const Kept> kept_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::python
