#pragma once

#include <array>
#include <span>
#include <string>

#include "cli/output/console.h"

// The commands that watch or steer a job from outside.
namespace tensorkeep::cli {

struct CommandSummary {
  const char* name;
  const char* summary;
};

// For the list of commands in `tensorkeep --help`.
inline constexpr std::array kControlCommands = {
    CommandSummary{"status", "Show a job's state, nodes and events"},
    CommandSummary{"logs", "Print what a job's nodes have written"},
    CommandSummary{"stop", "Take a checkpoint and end a running job"},
    CommandSummary{"scale", "Change a running job's number of workers"},
    CommandSummary{"restart", "Replace one shard or worker of a running job"}};

// words[0] is one of those names. It parses the rest itself, --help included.
ExitCode RunControlCommand(std::span<const std::string> words);

}  // namespace tensorkeep::cli
