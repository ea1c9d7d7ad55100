#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "core/cluster.h"
#include "ps/recovery/recovery.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/support/later.h"

namespace tensorkeep::ps {

// A job's shards on a file system in memory, with the part of the master played by the test.
class LoggedJob {
 public:
  static constexpr IncarnationId kIncarnation = 0xabc;
  enum class Outcome : uint8_t { kCommitted, kCommittedUnannounced, kTemporary, kDropped };

  // Starts no shard.
  LoggedJob(Mode mode, int32_t shard_count, Durability durability = Durability::kProcess);

  int32_t size() const { return options.settings.shard_count; }
  Shard& operator[](int32_t shard) { return *shards_[shard].shard; }
  const std::string& description(int32_t shard) const { return shards_[shard].description; }
  checkpoint::LogPlace place(int32_t shard = 0) const {
    return {store, shard, options.incarnation, boot_};
  }

  // Before Start: the shards keep so many bytes of rows in memory, and the rest in a real folder.
  void Spill(const std::string& folder, uint64_t cache_bytes);

  // Each kills what runs first. Only the job's first start makes new logs.
  absl::Status Start();
  absl::Status Restart(int32_t shard);
  void Kill();
  void CutPower(std::optional<uint64_t> seed = std::nullopt);

  absl::Status Declare(const TensorSpec& spec);
  // Sends each shard its part.
  absl::Status Send(const std::vector<Push>& parts);
  // Whole-number gradients for a few rows or for all of each tensor, and now and then a deletion.
  std::vector<Push> RandomPush(const PushId& id, const std::vector<TensorSpec>& tensors,
                               std::mt19937_64& random) const;

  absl::Status Checkpoint(Outcome outcome = Outcome::kCommitted);

  // Versions, specs, digests and streams, as text.
  std::string State();
  uint64_t Digest();

  checkpoint::FaultFileSystem fs;
  const checkpoint::CheckpointStore store{"/job", fs};
  ShardServerOptions options;
  int64_t keep = 0;
  uint64_t id_range = 20;  // Of RandomPush.
  size_t rows_in_a_push = 4;
  std::function<void()> while_frozen = [] {};

 private:
  absl::Status SaveAndCommit(Outcome outcome);

  std::vector<RecoveredShard> shards_;
  uint64_t boot_ = 1;
  uint64_t round_ = 0;
};

// Every block of a checkpoint, with its optimizer state.
std::map<std::tuple<std::string, int64_t>, std::string> BlocksOf(
    const checkpoint::CheckpointStore& store, Version version);

}  // namespace tensorkeep::ps
