#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/deadline.h"
#include "core/placement.h"
#include "core/status.h"
#include "core/tensor_spec.h"
#include "core/version.h"

// What a shard's reads ask for and return, whether live or from a checkpoint.
namespace tensorkeep {

// Rows or slices of one tensor.
struct ReadBlocks {
  bool IsBefore(Generation present) const { return generation.value_or(present) < present; }

  std::string tensor;
  Bytes ids;                     // int64. Left out of a pull's result for a table.
  std::vector<uint64_t> stamps;  // Dense only. A slice whose stamp is current is not returned.
  Bytes values;                  // In a result.
  Precision precision = Precision::kFloat32;
  std::vector<uint32_t> bag_sizes;       // Unless empty, the result has the sum of each bag of ids.
  std::optional<Generation> generation;  // An earlier one than the tensor's is refused.
};

// Checks all of a pull's block but its `ids`. Returns the bytes of its result, which must fit in a
// message with the `earlier_bytes` of the blocks before it.
absl::StatusOr<size_t> CheckRead(const TensorSpec& spec, const BlockLayout& layout,
                                 const ReadBlocks& blocks, std::span<const int64_t> ids,
                                 size_t earlier_bytes);

struct PullResult {
  Version version = 0;
  std::vector<ReadBlocks> blocks;
};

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
                                          const Deadline& deadline) = 0;
  virtual absl::StatusOr<ScanPage> Scan(const std::string& table, ScanCursor cursor,
                                        size_t max_rows, ReadAt at, const Deadline& deadline) = 0;
  // An empty name means all tensors.
  virtual absl::StatusOr<ShardDescription> Describe(const std::string& tensor, Detail detail,
                                                    ReadAt at, const Deadline& deadline) = 0;
};

}  // namespace tensorkeep
