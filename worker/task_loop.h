#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "tensorkeep/status.h"

namespace tensorkeep::worker {

// What a built-in worker has done. Any thread may read it.
struct WorkerStats {
  std::atomic<int64_t> tasks_succeeded = 0;
  std::atomic<int64_t> tasks_failed = 0;
  std::atomic<int64_t> records = 0;           // Trained on or scored.
  std::atomic<int64_t> busy_nanoseconds = 0;  // Spent in tasks.
};

// Joins the job at `master_address` and runs its tasks until the master says stop. A task's error
// is reported to the master, which decides what follows; only the worker's own errors are
// returned. The credentials come from the environment.
absl::Status RunTaskLoop(const std::string& master_address, int32_t worker, WorkerStats& stats);

}  // namespace tensorkeep::worker
