#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "tensorkeep/status.h"

namespace tensorkeep::cli {

// What a command uses, and so must not write over. Any path may be empty or missing.
struct FilesInUse {
  std::vector<std::string> directories;  // Job directories and mirrors.
  std::vector<std::string> inputs;       // Files, globs and folders.
};

// With the job's credentials.
FilesInUse FilesOf(const JobFlags& job);

// For each path that a user names to be written, before any work starts. INVALID_ARGUMENT, naming
// `flag`, if `output` is under any name an input, a credential, data that one of the directories'
// checkpoints records, or a place that any job directory or mirror keeps for itself. Writes
// nothing.
absl::Status GuardOutput(const char* flag, const std::filesystem::path& output,
                         const FilesInUse& in_use);

}  // namespace tensorkeep::cli
