#pragma once

#include <string>

#include "checkpoint/store/store.h"
#include "master/state/stages/script.h"
#include "tensorkeep/status.h"

// Which run a `train` command's script is in, and what it still needs of earlier ones.
namespace tensorkeep::master {

// Starts the tag of a version that a script has read between its steps. A worker that runs the
// script again reads it there.
inline constexpr const char* kKeptTagPrefix = "kept-";

// What goes before the names of the script's runs. `next_run` asks for a new one, unless the last
// is unfinished: so the same command resumes.
std::string RunPrefix(const ScriptRecord& record, bool next_run);

// Untags the versions that were kept for runs that have been followed by another.
absl::Status ReleaseKeptVersions(const checkpoint::CheckpointStore& store,
                                 const ScriptRecord& record, const std::string& run_prefix);

}  // namespace tensorkeep::master
