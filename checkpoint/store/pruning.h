#pragma once

#include <cstdint>
#include <stop_token>

#include "checkpoint/store/catalog.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// CheckpointStore::Prune() for a caller who has the store's catalog. Moves the versions that it
// removes from `catalog` to the result. After an error, some may be gone.
absl::StatusOr<VersionCatalog> PruneCatalog(const CheckpointStore& store, VersionCatalog& catalog,
                                            int64_t keep, const std::stop_token& stop = {});

}  // namespace tensorkeep::checkpoint
