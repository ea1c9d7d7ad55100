#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <variant>
#include <vector>

#include "cli/checkpoint_command.h"
#include "cli/commands.h"
#include "cli/control_command.h"
#include "cli/image_command.h"
#include "ps/process_memory.h"
#include "rpc/allocator.h"
#include "rpc/descriptors.h"

namespace tensorkeep {
namespace {

ExitCode Run(const TextToPrint& request) {
  return Console(/*json=*/false).PrintResult(request.text) ? ExitCode::kDone : ExitCode::kFailed;
}

ExitCode Run(const CheckpointArguments& arguments) { return RunCheckpointCommand(arguments.words); }

ExitCode Run(const ImageArguments& arguments) { return RunImageCommand(arguments.words); }

ExitCode Run(const ControlArguments& arguments) { return RunControlCommand(arguments.words); }

ExitCode Run(const UsageError& error) {
  return Console(error.json).Fail(ExitCode::kBadInput, error.message);
}

// A socket would otherwise take a closed stream's number, and get what is printed.
void ReserveStandardStreams() {
  int fd = 0;
  do {
    fd = open("/dev/null", O_RDONLY);
  } while (fd >= 0 && fd <= STDERR_FILENO);
  if (fd >= 0) close(fd);
}

ExitCode Main(const std::vector<std::string>& arguments) {
  rpc::KeepLargeAllocations();
  FitReservesTo(MappingLimit());
  rpc::RaiseDescriptorLimit();
  ReserveStandardStreams();
  std::signal(SIGPIPE, SIG_IGN);  // A reader that has gone must not cut a job's clean-up short.
  std::signal(SIGXFSZ, SIG_IGN);  // A file that may not grow is an error, as on a full disk.
  return std::visit([](const auto& command) { return Run(command); }, ParseCommandLine(arguments));
}

}  // namespace
}  // namespace tensorkeep

int main(int argc, char** argv) {
  return static_cast<int>(tensorkeep::Main({argv + (argc > 0 ? 1 : 0), argv + argc}));
}
