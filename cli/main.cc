#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <string>
#include <variant>
#include <vector>

#include "cli/commands/commands.h"
#include "host/node/run.h"
#include "ps/memory/process_memory.h"
#include "rpc/server/descriptors.h"
#include "tensorkeep/allocator.h"

namespace tensorkeep::cli {
namespace {

ExitCode Run(const TextToPrint& request) { return Terminal(/*json=*/false).Succeed(request.text); }

ExitCode Run(const UsageError& error) {
  return Terminal(error.json).Fail(ExitCode::kBadInput, error.message);
}

ExitCode Run(const host::ShardArguments& shard) { return host::RunShard(shard); }
ExitCode Run(const host::WorkerArguments& worker) { return host::RunWorker(worker); }

// A socket would otherwise take the number of a closed stdout or stderr, and get what is printed.
void ReserveStandardDescriptors() {
  int fd = 0;
  do {
    fd = open("/dev/null", O_RDONLY);
  } while (fd >= 0 && fd <= STDERR_FILENO);
  if (fd >= 0) close(fd);
}

ExitCode Main(const std::vector<std::string>& arguments) {
  rpc::KeepLargeAllocations();
  ps::FitReservesTo(ps::MappingLimit());
  rpc::RaiseDescriptorLimit();
  ReserveStandardDescriptors();
  std::signal(SIGPIPE, SIG_IGN);  // A reader that has gone must not cut a job's clean-up short.
  std::signal(SIGXFSZ, SIG_IGN);  // A file that may not grow is an error, as on a full disk.
  return std::visit([](const auto& command) { return Run(command); }, ParseCommandLine(arguments));
}

}  // namespace
}  // namespace tensorkeep::cli

int main(int argc, char** argv) {
  return static_cast<int>(tensorkeep::cli::Main({argv + (argc > 0 ? 1 : 0), argv + argc}));
}
