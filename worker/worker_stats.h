#pragma once

#include <atomic>
#include <cstdint>

namespace tensorkeep::worker {

// What a built-in worker has done. Any thread may read it.
struct WorkerStats {
  std::atomic<int64_t> tasks_succeeded = 0;
  std::atomic<int64_t> tasks_failed = 0;
  std::atomic<int64_t> records = 0;           // Trained on or scored.
  std::atomic<int64_t> busy_nanoseconds = 0;  // Spent in tasks.
};

}  // namespace tensorkeep::worker
