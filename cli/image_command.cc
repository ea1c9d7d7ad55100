#include "cli/image_command.h"

namespace tensorkeep {

ExitCode RunImageCommand(std::span<const std::string> /*words*/) { return ExitCode::kFailed; }

}  // namespace tensorkeep
