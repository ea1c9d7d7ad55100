#pragma once

#include <filesystem>
#include <stop_token>

#include "tensorkeep/status.h"

namespace tensorkeep::host {

// Copies standard input to a new file, since records are read twice, and by several processes.
absl::Status SaveStandardInput(const std::filesystem::path& path, const std::stop_token& stop);

// The same error, without the path of that copy, which would mean nothing to the user.
absl::Status NamingStandardInput(const absl::Status& status, const std::filesystem::path& path);

}  // namespace tensorkeep::host
