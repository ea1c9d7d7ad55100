#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "job/description.h"
#include "ps/service/shard_server.h"
#include "tensorkeep/status.h"

// The hidden commands that a master runs as its shards and its built-in workers. One table of flags
// both writes and reads each command line, so the two cannot drift apart.
namespace tensorkeep::host {

inline constexpr const char* kShardCommand = "run-shard";
inline constexpr const char* kWorkerCommand = "run-worker";

struct ShardArguments {
  ps::ShardServerOptions options;  // Without its own addresses and its credentials.
  job::Endpoints endpoints;
  int64_t orphan_seconds = 0;  // The shard ends after this long without a master. 0: never.
  bool own_container = false;  // It shares no memory limit, and may be relaunched elsewhere.
};

struct WorkerArguments {
  int32_t id = 0;
  std::string master_address;
  job::Endpoints endpoints;
};

// The command's name, then its flags.
std::vector<std::string> ToWords(ShardArguments shard);
std::vector<std::string> ToWords(WorkerArguments worker);

// `words` follow the command's name. A flag that is repeated keeps its last value, so that a node's
// wrapper can override one.
absl::StatusOr<ShardArguments> ParseShardArguments(std::span<const std::string> words);
absl::StatusOr<WorkerArguments> ParseWorkerArguments(std::span<const std::string> words);

}  // namespace tensorkeep::host
