#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tensorkeep::ps {

// One piece of a frozen tensor, copied out for saving: a partition of a table, or a dense slice.
struct FrozenBlocks {
  struct Entry {
    int64_t id;
    size_t offset;  // Into `values`.
    size_t size;    // In floats. 0: the row has been deleted.
  };

  std::vector<Entry> entries;  // In no order. An id may be deleted, even repeatedly, and present.
  std::vector<float> values;   // May be longer than the entries need.
};

}  // namespace tensorkeep::ps
