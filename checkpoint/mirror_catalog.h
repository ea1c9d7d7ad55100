#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/manifest.h"
#include "checkpoint/store.h"
#include "core/status.h"

// Compares the versions of a job directory with those of its mirror.
namespace tensorkeep {

struct CatalogEntry {
  std::optional<Manifest> manifest;  // Empty if it is lost or corrupt. `job` is left out.
  std::vector<std::string> tags;
};

// A directory's permanent versions. Their shards' files have not been looked at.
using Catalog = std::map<Version, CatalogEntry>;

absl::StatusOr<Catalog> ReadCatalog(const CheckpointStore& store);

// Whether it has this very checkpoint, and not just its number.
bool Holds(const Catalog& catalog, const Manifest& manifest);

// `job_id` is the job directory's, or 0 to go by its manifests.
bool IsSameJob(const Catalog& job, const Catalog& mirror, uint64_t job_id);

// Whether the job rolled back to before the mirror's `version`, and took another way from there.
bool IsStale(const Catalog& job, const Catalog& mirror, Version version);

// Removes versions from a store and from its catalog, even if they are tagged or pinned. Asks about
// all before it removes any.
absl::Status DiscardIf(const CheckpointStore& store, Catalog& catalog,
                       absl::FunctionRef<bool(Version)> unwanted);

}  // namespace tensorkeep
