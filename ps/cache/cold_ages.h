#pragma once

#include <absl/container/btree_set.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "core/placement.h"
#include "tensorkeep/version.h"

namespace tensorkeep::ps {

// The order in which a table evicts its rows.
struct RowAge {
  Version last_push;
  int64_t id;

  auto operator<=>(const RowAge&) const = default;
};

// The ages of the rows that a table has only on disk. It keeps those of each partition's oldest
// sixteenth, and reads the partition again when they are used up. Needs the table's lock; calls for
// different partitions may run in parallel.
class ColdAges {
 public:
  using Scan = std::function<void(int32_t partition, absl::FunctionRef<void(RowAge)>)>;

  explicit ColdAges(Scan scan) : scan_(std::move(scan)) {}

  size_t SizeOf(int32_t partition) const { return partitions_[partition].rows; }
  void Add(RowAge age);
  void Remove(RowAge age);

  // No row that has yet to be taken is older. Empty if there is none.
  std::optional<RowAge> Floor(int32_t partition) const;
  // The id of the row at the floor, which the caller goes on to remove. If that is not known, it
  // only raises the floor.
  std::optional<int64_t> TakeOldest(int32_t partition);

 private:
  static constexpr RowAge kNoBound = {INT64_MAX, INT64_MAX};

  struct Partition {
    size_t wanted() const { return 16 + (rows / 16); }
    void Insert(RowAge age);

    size_t rows = 0;
    absl::btree_set<RowAge> oldest;  // All below `bound` that have not been taken.
    RowAge bound = kNoBound;
  };

  const Scan scan_;
  std::vector<Partition> partitions_{kPartitionCount};
};

}  // namespace tensorkeep::ps
