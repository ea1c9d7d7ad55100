#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/time.h"
#include "checkpoint/store/manifest.h"
#include "core/placement.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"
#include "tensorkeep/version.h"

// What a shard's reads ask for and return, whether live or from a checkpoint.
namespace tensorkeep::ps {

// Rows or slices of one tensor.
struct ReadBlocks {
  std::string tensor;
  base::Bytes ids;               // int64. Left out of a pull's result for a table.
  std::vector<uint64_t> stamps;  // Dense only. A slice whose stamp is current is not returned.
  base::Bytes values;            // In a result.
  Precision precision = Precision::kFloat32;
  std::vector<uint32_t> bag_sizes;       // Unless empty, the result has the sum of each bag of ids.
  std::optional<Generation> generation;  // Empty: whichever has the name.
};

// Reads a block's ids, and refuses any that the shard does not hold.
absl::StatusOr<std::vector<int64_t>> CheckIds(const TensorSpec& spec, const BlockLayout& layout,
                                              const base::Bytes& ids, int32_t shard,
                                              int32_t shard_count);

// Checks all of a pull's block but its `ids`. Returns the bytes of its result, which must fit in a
// message with the `earlier_bytes` of the blocks before it.
absl::StatusOr<size_t> CheckRead(const TensorSpec& spec, const BlockLayout& layout,
                                 const ReadBlocks& blocks, std::span<const int64_t> ids,
                                 size_t earlier_bytes);

struct PullResult {
  Version version = 0;
  std::vector<ReadBlocks> blocks;
};

// Given a tensor's index in the manifest, checked ids and the caller's stamps, it returns float32
// values, and for a dense tensor their ids and stamps.
using SavedReader = absl::FunctionRef<absl::StatusOr<ReadBlocks>(
    size_t, const std::vector<int64_t>&, std::span<const uint64_t>)>;

// Answers a pull from a checkpoint, wherever that is.
absl::StatusOr<PullResult> PullSaved(const checkpoint::Manifest& manifest,
                                     std::span<const ReadBlocks> wanted, int32_t shard,
                                     int32_t shard_count, SavedReader read);

// A place in a scan, which goes through partitions in order, and through each by ascending id.
struct ScanCursor {
  int32_t partition = 0;
  std::optional<int64_t> after_id;
};

struct ScanPage {
  Version version = 0;
  ReadBlocks rows;
  std::optional<ScanCursor> next;
};

enum class Detail : uint8_t { kSpecs, kCounts, kDigests };  // Each includes those before it.

struct ShardDescription {
  struct Tensor {
    TensorSpec spec;
    size_t blocks = 0;
    int64_t steps = 0;
    uint64_t digest = 0;
  };

  Version version = 0;
  std::vector<Tensor> tensors;
  bool served = false;      // See DescribeReply.
  Generations generations;  // Of a live version, if all tensors are described.
};

// What one RPC reads a shard through. It trusts no argument. Not thread-safe.
class CallReads {
 public:
  virtual ~CallReads() = default;

  virtual int32_t id() const = 0;
  virtual int32_t shard_count() const = 0;

  // Says that more reads at `at` follow, whose checkpoint should stay until the call ends.
  virtual void Keep(ReadAt at) = 0;

  virtual absl::StatusOr<PullResult> Pull(std::span<const ReadBlocks> wanted, ReadAt at,
                                          const base::Deadline& deadline) = 0;
  virtual absl::StatusOr<ScanPage> Scan(const std::string& table, ScanCursor cursor,
                                        size_t max_rows, ReadAt at,
                                        const base::Deadline& deadline) = 0;
  // An empty name means all tensors.
  virtual absl::StatusOr<ShardDescription> Describe(const std::string& tensor, Detail detail,
                                                    ReadAt at, const base::Deadline& deadline) = 0;
};

}  // namespace tensorkeep::ps
