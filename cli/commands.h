#pragma once

#include "cli/console.h"
#include "cli/flags.h"

// The commands. Run one, from a process that has no other thread yet.
namespace tensorkeep {

ExitCode Run(const TrainFlags& flags);
ExitCode Run(const ScoreFlags& flags);
ExitCode Run(const ClusterFlags& flags);
ExitCode Run(const ServeFlags& flags);
ExitCode Run(const ShardFlags& flags);
ExitCode Run(const WorkerFlags& flags);

}  // namespace tensorkeep
