#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <filesystem>
#include <optional>

#include "checkpoint/store/store.h"
#include "checkpoint/tools/progress.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// Makes `job_dir` a job directory that holds this one version, in files of its own, and returns its
// manifest. `shard_count` defaults to the version's. ALREADY_EXISTS unless the directory is
// missing, empty, or left by a copy that was killed. An error removes what was made.
absl::StatusOr<Manifest> CopyCheckpoint(const CheckpointStore& store, Version version,
                                        const std::filesystem::path& job_dir,
                                        std::optional<int32_t> shard_count,
                                        const ReadProgress& progress = {});

// The two halves of CopyCheckpoint(), for a version that has to be made first.

// Saves the version's shards in `target`, and returns the manifest that would commit them.
absl::StatusOr<Manifest> CopyShards(const CheckpointStore& store, Version version,
                                    const CheckpointStore& target, int32_t shard_count,
                                    const ReadProgress& progress = {});

// Takes the directory, lets `save` write the shards of `version` there, and commits its manifest.
absl::StatusOr<Manifest> CommitToNewJob(const CheckpointStore& target, Version version,
                                        absl::FunctionRef<absl::StatusOr<Manifest>()> save);

}  // namespace tensorkeep::checkpoint
