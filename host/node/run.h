#pragma once

#include "host/console.h"
#include "host/node/arguments.h"

// The whole life of a shard's or a built-in worker's process. Call one of these before any other
// thread exists.
namespace tensorkeep::host {

ExitCode RunShard(const ShardArguments& shard);
ExitCode RunWorker(const WorkerArguments& worker);

}  // namespace tensorkeep::host
