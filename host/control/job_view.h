#pragma once

#include <optional>

#include "checkpoint/store/store.h"
#include "master/state/job_status.h"
#include "tensorkeep/status.h"

namespace tensorkeep::host {

// A job as it is now. Its status file alone may be the last word of a master that has died.
struct JobView {
  std::optional<int> master_pid() const;

  master::JobStatus status;
  bool has_master = false;  // True from a master's start until it has left, after the job's end.
};

// NOT_FOUND if no job has run in the directory. Waits a moment for a master that holds the job lock
// and has yet to write its status.
absl::StatusOr<JobView> ViewJob(const checkpoint::CheckpointStore& store);

}  // namespace tensorkeep::host
