#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "checkpoint/store/store.h"
#include "checkpoint/tools/progress.h"
#include "tensorkeep/status.h"

// In sync mode every step is a version, so a job's logs lead to the ones between its checkpoints.
// Both calls only read the job's directory, and work while the job runs.
namespace tensorkeep::ps {

// Both ends are included.
struct StepRange {
  Version first = 0;
  Version last = 0;

  bool operator==(const StepRange&) const = default;
};

// The steps that every shard's log reaches. NOT_FOUND says why there are none.
absl::StatusOr<StepRange> LoggedSteps(const checkpoint::CheckpointStore& store);

// As CopyCheckpoint, for one of LoggedSteps(). NOT_FOUND names those. Holds one shard in memory at
// a time. `progress` counts the steps of each shard in turn.
absl::StatusOr<checkpoint::Manifest> RestoreLoggedStep(
    const checkpoint::CheckpointStore& store, Version version, const std::filesystem::path& job_dir,
    std::optional<int32_t> shard_count, const checkpoint::ReadProgress& progress = {});

}  // namespace tensorkeep::ps
