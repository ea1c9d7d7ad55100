#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/mirror/history.h"
#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// Where a repair gathers files in the job directory, before it changes any version.
std::filesystem::path FetchDir(const CheckpointStore& job);
std::filesystem::path RestoredNotePath(const CheckpointStore& job);

struct RepairOptions {
  bool thorough = false;
  bool holds_no_job = false;  // The job directory is new, or has lost everything.
  CheckpointMirror::SetAsideHandler on_set_aside;  // May be empty.
};

// CheckpointMirror::Repair(), once the two directories are known to be of one job.
absl::StatusOr<std::optional<Version>> RepairFromMirror(const CheckpointStore& job,
                                                        VersionCatalog own,
                                                        const CheckpointStore& mirror,
                                                        VersionCatalog mirrored,
                                                        RepairOptions options);

}  // namespace tensorkeep::checkpoint
