#pragma once

#include <string>

#include "checkpoint/store/store.h"
#include "checkpoint/tools/export_progress.h"
#include "tensorkeep/status.h"

// Both pin the version while they read it.
namespace tensorkeep::checkpoint {

// The digest that the live model had at this version. Checks every block and the counts on the way.
absl::StatusOr<std::string> DigestCheckpoint(const CheckpointStore& store, Version version,
                                             const ReadProgress& progress = {});

// The same, after reading every file against its checksums, bytes that no block needs included.
absl::StatusOr<std::string> VerifyCheckpoint(const CheckpointStore& store, Version version,
                                             const ReadProgress& progress = {});

}  // namespace tensorkeep::checkpoint
