#pragma once

#include <span>
#include <string>

#include "cli/console.h"

namespace tensorkeep {

inline constexpr const char* kImageSummary = "Build a container image around your model";

// `words` follow "image". It parses them itself, --help included.
ExitCode RunImageCommand(std::span<const std::string> words);

}  // namespace tensorkeep
