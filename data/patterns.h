#pragma once

#include <string>
#include <vector>

#include "core/status.h"

namespace tensorkeep {

// The absolute paths that files, globs and folders stand for: in the patterns' order, sorted
// within each, and each once. A folder's entries that start with '.' or '_' are left out.
absl::StatusOr<std::vector<std::string>> ExpandPatterns(const std::vector<std::string>& patterns);

}  // namespace tensorkeep
