#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/blocks/block.h"
#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

class Database;

struct StoredBlock {
  size_t tensor = 0;  // An index into the manifest's tensors.
  int32_t partition = 0;
  int64_t id = 0;
  BlockBytes bytes;         // Of the right size, and valid only during the call.
  bool is_counter = false;  // An admission counter, for an id that has no row.
};

// By index into the manifest's tensors.
using BlockCounts = std::vector<int64_t>;

// Reads one committed checkpoint, writing nothing. Thread-safe. Damage is DATA_LOSS naming the
// file, to which WithGoodVersions() can add; after an error, drop what the call had delivered.
//
// A reader does not pin: hold a pin while reading. It may be kept between pins, but its open files
// hold a removed checkpoint's disk space, so drop it once Pin() fails.
class CheckpointReader {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const StoredBlock&)>;
  enum class Counters : uint8_t { kSkip, kVisit };

  // Checks every shard's files with CheckFiles(). Their databases open on first use.
  static absl::StatusOr<std::unique_ptr<CheckpointReader>> Open(const CheckpointStore& store,
                                                                Version version);
  CheckpointReader(const CheckpointReader&) = delete;
  CheckpointReader& operator=(const CheckpointReader&) = delete;
  ~CheckpointReader();

  const CheckpointStore& store() const { return store_; }
  const Manifest& manifest() const { return manifest_; }

  // NOT_FOUND if this checkpoint was removed, even if its version has been committed again.
  absl::StatusOr<CheckpointPin> Pin() const;

  // Calls found(i, block) for each ids[i] that is stored, in no set order. Ids may repeat. A slice
  // that the dense tensor does not have is INVALID_ARGUMENT.
  absl::Status Lookup(std::string_view tensor, std::span<const int64_t> ids,
                      absl::FunctionRef<void(size_t, BlockBytes)> found) const;

  // Copies out each block's weights in turn. A row that is not stored has its first value.
  absl::Status ReadWeights(std::string_view tensor, std::span<const int64_t> ids,
                           std::span<float> out) const;

  // Visits every block in the range, until `visit` fails. Rows come in block order; slices come
  // first, one saved shard after another. Visit disjoint ranges on several threads for speed.
  // Counts are checked wherever the range covers a whole saved shard. They leave counters out.
  absl::StatusOr<BlockCounts> Visit(PartitionRange range, Visitor visit,
                                    Counters counters = Counters::kSkip) const;

  // Visits the rows of `count` tensors from the index `first`, at least one, in block order. Checks
  // their counts.
  absl::Status VisitTables(size_t first, size_t count, Visitor visit) const;

  // Compares counts, summed over visits, with the manifest's for all saved shards or for one.
  absl::Status CheckCounts(const BlockCounts& counts,
                           std::optional<int32_t> shard = std::nullopt) const;

  // Visits one tensor's blocks in one partition by ascending id, starting at `first_id` or the
  // next after it, for as long as `visit` returns true.
  absl::Status VisitFrom(std::string_view tensor, int32_t partition, int64_t first_id,
                         absl::FunctionRef<bool(int64_t, BlockBytes)> visit) const;

  // Sets `ids` and `weights` to a table's rows in one partition.
  absl::Status ReadPartition(const TensorSpec& table, int32_t partition, std::vector<int64_t>& ids,
                             std::vector<float>& weights) const;

 private:
  struct Shape {
    BlockLayout layout;
    size_t full_block_size;
  };

  struct Shard {
    base::Mutex mutex;
    std::unique_ptr<Database> database ABSL_GUARDED_BY(mutex);  // Set once.
  };

  CheckpointReader(CheckpointStore store, Manifest manifest,
                   std::unique_ptr<ReadableFile> manifest_file, uint64_t identity);

  absl::StatusOr<const Database*> OpenShard(int32_t shard) const;
  // Visits the keys in [begin, end), and adds to `counts`.
  absl::Status VisitKeys(int32_t shard, std::string_view begin, std::string_view end, Visitor visit,
                         Counters counters, BlockCounts& counts) const;
  absl::Status CheckBlock(int32_t shard, const StoredBlock& block) const;
  absl::Status Damaged(int32_t shard, const std::string& how) const;

  const CheckpointStore store_;
  const Manifest manifest_;
  // Kept open so that no later manifest can have the same identity.
  const std::unique_ptr<ReadableFile> manifest_file_;
  const uint64_t identity_;
  std::vector<Shape> shapes_;  // By tensor.
  mutable std::vector<Shard> shards_;
};

// Walks one tensor's blocks in one partition by ascending id. Between calls it holds only a small
// buffer, so one for every partition can be open at once, to merge a table by id. Not thread-safe.
class BlockCursor {
 public:
  static constexpr size_t kDefaultBufferBytes = 32 << 10;

  // Starts nowhere: call Seek. `reader` must outlive the cursor. The buffer may be exceeded by one
  // block.
  BlockCursor(const CheckpointReader& reader, std::string tensor, int32_t partition,
              size_t buffer_bytes = kDefaultBufferBytes);

  // Moves to the first block at or after `id`.
  absl::Status Seek(int64_t id = std::numeric_limits<int64_t>::min());

  // False past the last block, and after an error. Next(), id() and bytes() need it to be true.
  bool valid() const { return position_ < entries_.size(); }
  absl::Status Next();
  int64_t id() const { return entries_[position_].id; }
  // Valid until the cursor moves.
  BlockBytes bytes() const {
    return BlockBytes(buffer_).subspan(entries_[position_].offset, entries_[position_].size);
  }

 private:
  struct Entry {
    int64_t id;
    uint32_t offset;
    uint32_t size;
  };

  const CheckpointReader* reader_;
  std::string tensor_;
  int32_t partition_;
  size_t buffer_bytes_;
  std::vector<Entry> entries_;
  std::vector<std::byte> buffer_;
  size_t position_ = 0;
  bool more_ = false;  // Blocks may follow those in the buffer.
};

}  // namespace tensorkeep::checkpoint
