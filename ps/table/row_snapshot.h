#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "core/placement.h"
#include "search/search.h"

namespace tensorkeep::ps {

class Table;

// A table's weights as they were when this was made, to be read a partition at a time while updates
// go on. It copies only the rows that change before their partition has been taken. The constructor
// and Take need the table's readers' lock.
class RowSnapshot {
 public:
  explicit RowSnapshot(const Table& table);
  RowSnapshot(const RowSnapshot&) = delete;
  RowSnapshot& operator=(const RowSnapshot&) = delete;
  ~RowSnapshot();

  // These rows are about to be written, created or removed.
  void Keep(std::span<const int64_t> ids);
  // Gives an id these weights, or no row if they are empty, unless it has been kept already.
  void Keep(int64_t id, std::span<const float> weights);

  // Once for each partition. May run in parallel with itself.
  void Take(int32_t partition, search::Rows& rows);

 private:
  struct Partition {
    bool taken = false;
    absl::flat_hash_set<int64_t> changed;
    search::Rows before;  // Those of the changed ids that had a row.
  };

  const Table& table_;
  std::vector<Partition> partitions_{kPartitionCount};
};

// A table's open snapshots. Thread-safe.
class RowSnapshots {
 public:
  void Add(RowSnapshot& snapshot);
  void Remove(RowSnapshot& snapshot);
  void Keep(std::span<const int64_t> ids);

 private:
  base::Mutex mutex_;
  std::vector<RowSnapshot*> open_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::ps
