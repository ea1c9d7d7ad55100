#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "checkpoint/store/block.h"
#include "checkpoint/store/reader.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// Reading a table costs a seek in every partition, however few its rows. This reads a run of small
// tables into memory with one set of seeks, so ask for them in order of name. Not thread-safe.
class SmallTables {
 public:
  struct Row {
    int64_t id;
    BlockBytes bytes;
  };

  static bool IsSmall(const SavedTensor& tensor);

  // `reader` must outlive this.
  explicit SmallTables(const CheckpointReader& reader) : reader_(reader) {}

  // The rows of one of the manifest's small tables, by partition and then by id. Valid until the
  // next call.
  absl::StatusOr<std::span<const Row>> RowsOf(const SavedTensor& table);

 private:
  struct Table {
    std::vector<Row> rows;
    std::vector<std::byte> bytes;
  };

  absl::Status ReadFrom(size_t first);

  const CheckpointReader& reader_;
  size_t first_ = 0;  // The index in the manifest of the first that is held.
  std::vector<Table> held_;
};

}  // namespace tensorkeep::checkpoint
