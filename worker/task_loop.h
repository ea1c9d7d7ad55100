#pragma once

#include <cstdint>
#include <string>

#include "tensorkeep/status.h"
#include "worker/worker_stats.h"

namespace tensorkeep::worker {

// Joins the job at `master_address` and runs its tasks until the master says stop. A task's error
// is reported to the master, which decides what follows; what is returned is the worker's own.
// Its credentials are the environment's.
absl::Status RunTaskLoop(const std::string& master_address, int32_t worker, WorkerStats& stats);

}  // namespace tensorkeep::worker
