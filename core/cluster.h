#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tensorkeep/version.h"

namespace tensorkeep {

inline constexpr uint64_t kLeastMemoryBudget = uint64_t{64} << 20;  // Of a shard.

// What an acknowledged push survives: nothing, the death of any process, or a machine's crash.
enum class Durability : uint8_t { kNone, kProcess, kDisk };

inline std::string DurabilityName(Durability durability) {
  if (durability == Durability::kNone) return "none";
  return durability == Durability::kProcess ? "process" : "disk";
}

// Names one unbroken history of a job's shards. A rollback starts another, since version numbers
// will repeat. So does a change in the shard count, and a new run.
using IncarnationId = uint64_t;

// What a shard's server answers to. A dead shard's port may go to any other.
std::string ShardServerName(IncarnationId incarnation, int32_t shard);

// What a client needs to reach a job's shards.
struct ClusterInfo {
  ClusterSettings settings;
  std::vector<std::string> shard_addresses;  // By shard id.
  IncarnationId incarnation = 0;
  Version first_version = 0;       // Of the incarnation.
  bool steps_are_planned = false;  // Each belongs to a built-in model's minibatches.
};

}  // namespace tensorkeep
