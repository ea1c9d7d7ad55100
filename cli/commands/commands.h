#pragma once

#include "cli/flags/command_line.h"
#include "cli/output/terminal.h"

// The commands. Run one, from a process that has no other thread yet.
namespace tensorkeep::cli {

ExitCode Run(const JobFlags& flags);
ExitCode Run(const ServeFlags& flags);
ExitCode Run(const CheckpointToolFlags& flags);
ExitCode Run(const ControlFlags& flags);
ExitCode Run(const ImageFlags& flags);

// Hands a job that has SubmitFlags to Kubernetes, and follows it to its exit code.
ExitCode Submit(const JobFlags& flags);

}  // namespace tensorkeep::cli
