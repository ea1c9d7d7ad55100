#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "checkpoint/store/catalog.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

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

  // Records all that the mirror holds, once Check() has passed. The next two are for this `job`.
  absl::Status Adopt(const CheckpointStore& job, const VersionCatalog& mirrored);
  // Durably, before the mirror commits it.
  absl::Status Record(const CheckpointStore& job, const Manifest& manifest);
  // After the mirror has removed it.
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
