#pragma once

#include <span>
#include <string>

#include "cli/output/console.h"

namespace tensorkeep::cli {

inline constexpr const char* kImageSummary = "Build a container image around your model";

// `words` follow "image". It parses them itself, --help included.
ExitCode RunImageCommand(std::span<const std::string> words);

}  // namespace tensorkeep::cli
