#pragma once

#include <absl/functional/function_ref.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// Changes the tags of a store's versions. A tag is an empty file in its version's folder, and keeps
// the version from being pruned. Any thread or process may change tags, without the job lock.
class Tags {
 public:
  // `store` must outlive this.
  explicit Tags(const CheckpointStore& store) : store_(store) {}

  // Tags a version and makes it permanent. A tag that is on another version is ALREADY_EXISTS,
  // unless `move` is set. A crash may leave a moving tag on both, and then it names the later one.
  absl::Status Tag(Version version, std::string_view tag, bool move = false) const;
  absl::Status Untag(std::string_view tag) const;

  // For a caller who knows the tag's `holders`, ascending. No other version is looked at.
  absl::Status PlaceTag(Version version, std::string_view tag,
                        std::span<const Version> holders) const;
  absl::Status RemoveTag(std::string_view tag, std::span<const Version> holders) const;

  // Visits each version whose tags any process has changed since the last call.
  absl::Status TakeRetagged(absl::FunctionRef<void(Version)> visit) const;

  // For a mirror, which must tell a tag that was taken off from one that was lost with its version.
  // Once started, the directory records each Untag() until the tag is used again or forgotten.
  absl::Status StartRecordingRemovedTags() const;
  absl::StatusOr<std::vector<std::string>> RemovedTags() const;  // Sorted.
  absl::Status ForgetRemovedTag(std::string_view tag) const;

 private:
  absl::Status SetTagMarker(Version version, std::string_view tag, bool present) const;

  const CheckpointStore& store_;
};

// ALREADY_EXISTS if a tag with these `holders`, ascending, names another version.
absl::Status CheckTagIsFree(std::string_view tag, std::span<const Version> holders,
                            Version version);

}  // namespace tensorkeep::checkpoint
