#pragma once

#include <filesystem>
#include <stop_token>
#include <string>
#include <vector>

#include "cli/flags/image.h"
#include "tensorkeep/status.h"

namespace tensorkeep::cli {

// Runs docker or buildah, one command at a time. A command that fails is UNKNOWN, with its exit
// code and its last line. One that cannot start is FAILED_PRECONDITION, and one that `stop` ends is
// CANCELLED.
class ImageToolRunner {
 public:
  // Output passes through the file `log`, which each command replaces.
  ImageToolRunner(std::filesystem::path log, std::stop_token stop);

  // For a quick question. Shows nothing, and is DEADLINE_EXCEEDED if no answer comes.
  absl::Status Ask(ImageTool tool, const std::vector<std::string>& arguments) const;

  // Copies the output to stderr as it comes, and returns its last few KiB. There is no deadline: a
  // build takes as long as the user's requirements do.
  absl::StatusOr<std::string> Show(ImageTool tool, const std::vector<std::string>& arguments) const;

 private:
  absl::StatusOr<std::string> Run(ImageTool tool, const std::vector<std::string>& arguments,
                                  bool shown) const;

  const std::filesystem::path log_;
  const std::stop_token stop_;
};

}  // namespace tensorkeep::cli
