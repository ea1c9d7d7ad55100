#pragma once

#include <stop_token>
#include <string>

#include "cli/flags/image.h"
#include "host/console.h"
#include "tensorkeep/status.h"

namespace tensorkeep::cli {

struct BuiltImage {
  ImageTool builder = ImageTool::kDocker;
  std::string digest;  // Empty unless it was pushed, and the builder named one.
};

// Builds the image, and pushes it if asked, with the builder's output on stderr. An error names its
// step. INVALID_ARGUMENT means bad input.
absl::StatusOr<BuiltImage> BuildImage(const ImageFlags& flags, host::Console& console,
                                      const std::stop_token& stop);

}  // namespace tensorkeep::cli
