#pragma once

#include <absl/functional/function_ref.h>

#include <CLI/CLI.hpp>
#include <span>
#include <string>

#include "cli/flags/command_line.h"
#include "tensorkeep/status.h"

// The commands that run no job. Each has a parser of its own, which is built only when it is named.
namespace tensorkeep::cli {

// `words` follow the command's name.
Command ParseCheckpointFlags(std::span<const std::string> words);
Command ParseControlFlags(ControlFlags::Verb verb, std::span<const std::string> words);
Command ParseImageFlags(std::span<const std::string> words);

// Parses `words` with a tool's `app`, and returns its help, a usage error, or what `finish` makes
// of the flags. `hint` follows an unexpected word that stands where a subcommand should.
absl::StatusOr<Command> ParseTool(CLI::App& app, std::span<const std::string> words,
                                  absl::FunctionRef<absl::StatusOr<Command>()> finish,
                                  const std::string& hint = "");

// Turns an error into a UsageError that points to the help of `name`, such as "checkpoint tag".
Command OrUsageError(absl::StatusOr<Command> command, const std::string& name,
                     std::span<const std::string> words);

}  // namespace tensorkeep::cli
