#pragma once

#include <string>

#include "checkpoint/store/store.h"
#include "checkpoint/tools/progress.h"
#include "tensorkeep/status.h"

// Digests of saved versions, which stay pinned while they are read.
namespace tensorkeep::checkpoint {

// The digest that the live model had at this version. Checks every block and the counts on the way.
absl::StatusOr<std::string> DigestCheckpoint(const CheckpointStore& store, Version version,
                                             const ReadProgress& progress = {});

// The digest, after reading every file against its checksums, bytes that no block needs included.
absl::StatusOr<std::string> VerifyCheckpoint(const CheckpointStore& store, Version version,
                                             const ReadProgress& progress = {});

}  // namespace tensorkeep::checkpoint
