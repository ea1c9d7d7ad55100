#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

#include "checkpoint/store/catalog.h"
#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

// Compares the versions of a job directory with those of its mirror.
namespace tensorkeep::checkpoint {

// Null if it has none that can be read.
const Manifest* NewestManifest(const VersionCatalog& catalog);

// Whether it has this very checkpoint, and not just its number.
bool Holds(const VersionCatalog& catalog, const Manifest& manifest);

// `job_id` is the job directory's, or 0 to go by its manifests.
bool IsSameJob(const VersionCatalog& job, const VersionCatalog& mirror, uint64_t job_id);

// Whether the job rolled back to before the mirror's `version`, and took another way from there.
bool IsStale(const VersionCatalog& job, const VersionCatalog& mirror, Version version);

// Removes versions from a store and from its catalog, even if they are tagged or pinned. Asks about
// all before it removes any.
absl::Status DiscardIf(const CheckpointStore& store, VersionCatalog& catalog,
                       absl::FunctionRef<bool(Version)> unwanted);

}  // namespace tensorkeep::checkpoint
