#pragma once

#include <absl/time/time.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/push_id.h"
#include "tensorkeep/status.h"
#include "tensorkeep/tensor_spec.h"
#include "tensorkeep/version.h"

namespace tensorkeep::checkpoint {

// The newest format that this build reads, and the one that it writes.
inline constexpr int32_t kCheckpointFormat = 1;

struct SavedFile {
  std::string name;  // Within its shard's folder.
  uint64_t size = 0;
  uint64_t checksum = 0;  // See QuickChecksum().

  bool operator==(const SavedFile&) const = default;
};

// The file's name in a mirror's pool. It differs whenever the contents do: an SST file's checksum
// covers the random id that RocksDB gives every file it writes.
std::string PoolName(const SavedFile& file);

// One shard's folder in a checkpoint.
struct ShardFiles {
  uint64_t size() const;

  std::vector<SavedFile> files;
  bool full = true;            // A save that is not full shares files with earlier checkpoints.
  uint64_t written_bytes = 0;  // What this save wrote, apart from merging.
  uint64_t merged_bytes = 0;   // What merging earlier increments wrote.
  uint64_t log_segment = 0;    // The first of the shard's log after this version. 0: no log.

  bool operator==(const ShardFiles&) const = default;
};

// Async mode: the pushes that a version holds.
struct SavedStreams {
  std::map<StreamId, StreamMark> open;
  // Runs of closed ids, from first to last inclusive. No two touch.
  std::map<StreamId, StreamId> closed;
};

// One shard's part of a tensor.
struct ShardTensor {
  TensorSpec spec;
  int64_t step_count = 0;
  size_t state_floats = 0;  // Optimizer state in a block of full width.
  int64_t blocks = 0;       // All that the shard holds, changed or not.
};

// What a shard says once it has saved a version.
struct ShardReport {
  int32_t shard = 0;
  Version version = 0;
  ShardFiles files;
  std::vector<ShardTensor> tensors;
  SavedStreams streams;
  Generations generations;
};

struct SavedTensor {
  int64_t blocks() const;
  // The size of a block with `width` weights. A narrower slice has less state in proportion.
  size_t BlockSize(size_t width) const;

  TensorSpec spec;
  int64_t step_count = 0;
  size_t state_floats = 0;  // Optimizer state in a block of full width.
  std::vector<int64_t> blocks_per_shard;

  bool operator==(const SavedTensor&) const = default;
};

// Describes one checkpoint.
struct Manifest {
  std::optional<size_t> IndexOf(std::string_view name) const;
  // The tensor's index, or NOT_FOUND naming those that exist.
  absl::StatusOr<size_t> FindTensor(std::string_view name) const;

  // The sums of the shards' ShardFiles.
  uint64_t size() const;
  uint64_t written_bytes() const;
  uint64_t merged_bytes() const;
  bool full() const;

  Version version = 0;
  ClusterSettings settings;
  absl::Time created = absl::UnixEpoch();
  std::vector<SavedTensor> tensors;  // By name. The shards' files may hold others, to be ignored.
  std::vector<ShardFiles> shards;    // By shard id.
  SavedStreams streams;
  std::string job;           // The master's own bytes: settings, feature encoding, data position.
  int64_t keep = 0;          // How many checkpoints the job keeps. 0: all.
  uint64_t incarnation = 0;  // Of the logs that go on from this version. 0: none do.
  uint64_t job_id = 0;       // The same through a job's runs and rollbacks. 0: not yet chosen.
  std::string stages;        // The master's record of a script's stages, if there is one.
  std::string feed;          // Its record of the files that the job has followed, if any.
  Generations generations;
};

// Joins one report from each shard, in any order. Leaves `job` empty. A tensor is listed only if
// every shard has it in one generation, and a stream with no pushes is open if any shard has opened
// it. ABORTED if the shards differ otherwise: in version, specs, step counts, marks or closed
// streams.
absl::StatusOr<Manifest> AssembleManifest(const ClusterSettings& settings,
                                          std::span<const ShardReport> reports, absl::Time created);

// Refuses a manifest whose parts do not fit together.
absl::Status Validate(const Manifest& manifest);

// The manifest file's JSON.
absl::StatusOr<std::string> EncodeManifest(const Manifest& manifest);

// FAILED_PRECONDITION for a newer format, and DATA_LOSS for any damage.
absl::StatusOr<Manifest> DecodeManifest(std::string_view text);

}  // namespace tensorkeep::checkpoint
