#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "checkpoint/blocks/block.h"
#include "checkpoint/blocks/reader.h"
#include "checkpoint/tools/progress.h"
#include "tensorkeep/status.h"

// What the offline tools share: whole versions, read alone or side by side.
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

struct PinnedReader {
  static absl::StatusOr<PinnedReader> Open(const CheckpointStore& store, Version version);

  const Manifest& manifest() const { return reader->manifest(); }

  CheckpointPin pin;
  std::unique_ptr<CheckpointReader> reader;
  std::unique_ptr<SmallTables> small_tables;
};

// The size of all the blocks, with their optimizer state.
uint64_t BlockBytesOf(const SavedTensor& tensor);
uint64_t BlockBytesOf(const Manifest& manifest);

inline BlockBytes WeightsOf(const BlockLayout& layout, int64_t id, BlockBytes block) {
  return block.first(layout.WidthOf(id) * sizeof(float));
}

bool SameBytes(BlockBytes a, BlockBytes b);

// Whether blocks with the same id hold the same weights of both.
bool SameLayout(const TensorSpec& a, const TensorSpec& b);

// One tensor in one version, which may lack it.
struct TensorView {
  // `version` may be null.
  static TensorView Of(const PinnedReader* version, const std::string& name);

  explicit operator bool() const { return tensor != nullptr; }
  uint64_t block_bytes() const { return tensor != nullptr ? BlockBytesOf(*tensor) : 0; }

  const CheckpointReader* reader = nullptr;
  SmallTables* small_tables = nullptr;
  const SavedTensor* tensor = nullptr;
};

// A block as two versions have it. A side that lacks it is empty.
struct BlockPair {
  bool same_weights() const { return SameBytes(weights_before, weights_after); }

  int64_t id = 0;
  BlockBytes before;
  BlockBytes after;
  BlockBytes weights_before;
  BlockBytes weights_after;
};

// Joins a tensor's blocks in two versions, whatever their shard counts.
class PairWalk {
 public:
  PairWalk(TensorView before, TensorView after, ReadMeter& meter)
      : before_{before}, after_{after}, meter_(meter) {}

  // Visits a partition by ascending id from `first_id`, for as long as `visit` returns true.
  absl::Status Visit(int32_t partition, int64_t first_id,
                     absl::FunctionRef<bool(const BlockPair&)> visit);

  // Whether both sides are small tables, or missing.
  bool is_small() const;
  // Visits all rows of a table, by partition and then by id, and checks their counts.
  absl::Status VisitRows(absl::FunctionRef<void(const BlockPair&)> visit);

  // Once every block has been visited once: DATA_LOSS unless the manifests list as many.
  absl::Status CheckCounts() const;

 private:
  struct Side {
    TensorView view;
    int64_t blocks = 0;
  };

  absl::Status VisitSmall(absl::FunctionRef<void(const BlockPair&)> visit);

  Side before_;
  Side after_;
  ReadMeter& meter_;
};

}  // namespace tensorkeep::checkpoint
