#pragma once

#include <string>
#include <vector>

#include "cli/output/console.h"

namespace tensorkeep::cli {

// For the list of commands in `tensorkeep --help`.
inline constexpr const char* kCheckpointSummary =
    "List, inspect, verify, compare, tag, restore or export checkpoints";

// Runs `tensorkeep checkpoint`, given the words after those two. It parses them itself, --help
// included. Call it from a process that has no other thread yet.
ExitCode RunCheckpointCommand(const std::vector<std::string>& arguments);

}  // namespace tensorkeep::cli
