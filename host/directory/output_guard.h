#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "job/description.h"
#include "tensorkeep/status.h"

namespace tensorkeep::host {

// What a command uses, and so must not write over. Any path may be empty or missing.
struct FilesInUse {
  std::vector<std::string> directories;  // Job directories and mirrors.
  std::vector<std::string> inputs;       // Files, globs and folders.
};

// Checks a path that a user names to be written, before any work starts. INVALID_ARGUMENT, naming
// `flag`, if `output` is under any name an input, a credential, data that one of the directories'
// checkpoints records, or a place that any job directory or mirror keeps for itself. Writes
// nothing.
absl::Status GuardOutput(const char* flag, const std::filesystem::path& output,
                         const FilesInUse& in_use);

// Guards each path that the job writes: its output, and its directory and mirror if it saves.
absl::Status GuardOutputs(const job::Description& job);

}  // namespace tensorkeep::host
