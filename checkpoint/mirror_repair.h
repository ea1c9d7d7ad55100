#pragma once

#include <filesystem>
#include <optional>

#include "checkpoint/mirror_catalog.h"
#include "checkpoint/store.h"
#include "core/status.h"

namespace tensorkeep {

// Where a repair gathers files in the job directory, before it changes any version.
std::filesystem::path StagingDir(const CheckpointStore& job);

// CheckpointMirror::Repair(), once the two directories are known to be of one job.
absl::StatusOr<std::optional<Version>> RepairFromMirror(const CheckpointStore& job, Catalog own,
                                                        const CheckpointStore& mirror,
                                                        Catalog mirrored, bool thorough);

}  // namespace tensorkeep
