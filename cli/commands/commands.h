#pragma once

#include "cli/flags/flags.h"
#include "cli/output/console.h"

// The commands. Run one, from a process that has no other thread yet.
namespace tensorkeep::cli {

ExitCode Run(const TrainFlags& flags);
ExitCode Run(const ScoreFlags& flags);
ExitCode Run(const ClusterFlags& flags);
ExitCode Run(const ServeFlags& flags);
ExitCode Run(const ShardFlags& flags);
ExitCode Run(const WorkerFlags& flags);

}  // namespace tensorkeep::cli
