#pragma once

#include <string>
#include <vector>

#include "cli/flags/flags.h"

namespace CLI {  // NOLINT(readability-identifier-naming): the library's.
class App;
}

// The hidden commands that a master runs as its shards and workers.
namespace tensorkeep::cli {

// Returns the command. `restore` has a job directory afterwards if the shard is to load one.
CLI::App* AddShardCommand(CLI::App& app, ShardFlags& flags, checkpoint::RestoreOptions& restore);
void AddWorkerCommand(CLI::App& app, WorkerFlags& flags);

// The arguments that parse back to `flags`.
std::vector<std::string> NodeArguments(const ShardFlags& flags);
std::vector<std::string> NodeArguments(const WorkerFlags& flags);

}  // namespace tensorkeep::cli
