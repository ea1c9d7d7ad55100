#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "checkpoint/store/catalog.h"
#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

// Tells whether a job directory and a mirror are of one history, and where they part.
namespace tensorkeep::checkpoint {

// Null if the catalog has no manifest that can be read.
const Manifest* NewestManifest(const VersionCatalog& catalog);

// Whether the catalog has this very checkpoint, and not just its number.
bool Holds(const VersionCatalog& catalog, const Manifest& manifest);

// `job_id` is the job directory's, or 0 to go by its manifests.
bool IsSameJob(const VersionCatalog& job, const VersionCatalog& mirror, uint64_t job_id);

// Whether the job rolled back to before the mirror's `version`, and took another way from there.
bool IsStale(const VersionCatalog& job, const VersionCatalog& mirror, Version version);

// Removes versions from a store and from its catalog, even if they are tagged or pinned. Asks about
// all before it removes any.
absl::Status DiscardIf(const CheckpointStore& store, VersionCatalog& catalog,
                       absl::FunctionRef<bool(Version)> unwanted);

// Follows symbolic links as far as the path exists, and ends in a slash.
std::filesystem::path RealPath(const std::filesystem::path& path);

// Where a job directory records what its mirrors hold.
std::filesystem::path MirrorRecordsDir(const CheckpointStore& job);

// Keeps a mirror to one history. A job directory records each checkpoint before the mirror gets it,
// so a mirror whose newest it knows nothing of has been written by another: a copy of it, or one
// that was filled from the mirror. Not thread-safe.
class MirrorHistory {
 public:
  explicit MirrorHistory(CheckpointStore mirror) : mirror_(std::move(mirror)) {}

  // FAILED_PRECONDITION unless the mirror is the directory's own, or either is empty. Writes
  // nothing.
  absl::Status Check(const CheckpointStore& job, const VersionCatalog& own,
                     const VersionCatalog& mirrored) const;

  // Records all that the mirror holds, once Check() has passed. Record() and Forget() must be given
  // the same `job`.
  absl::Status Adopt(const CheckpointStore& job, const VersionCatalog& mirrored);
  // Records a checkpoint durably. Call it before the mirror commits the checkpoint.
  absl::Status Record(const CheckpointStore& job, const Manifest& manifest);
  // Drops a checkpoint's record. Call it after the mirror has removed the checkpoint.
  absl::Status Forget(const CheckpointStore& job, const Manifest& manifest);

 private:
  absl::StatusOr<std::optional<std::string>> ReadId() const;
  absl::Status CheckNotACopy(const CheckpointStore& job, const std::string& id,
                             const std::string& record) const;

  const CheckpointStore mirror_;
  // The adopted records, which a running job must still know if its directory is lost.
  std::filesystem::path folder_;
  std::set<std::string> records_;
};

}  // namespace tensorkeep::checkpoint
