#pragma once

#include <stop_token>

#include "checkpoint/mirror_catalog.h"
#include "checkpoint/store.h"
#include "core/status.h"

namespace tensorkeep {

// CheckpointMirror::Add(), once the two directories are known to be of one job.
absl::Status UploadToMirror(const CheckpointStore& job, const Catalog& own,
                            const CheckpointStore& mirror, Catalog mirrored, Version version,
                            const std::stop_token& stop);

}  // namespace tensorkeep
