#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/fs/file_system.h"
#include "checkpoint/store/manifest.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::checkpoint {

// Keeps every process from removing a checkpoint, for as long as it lives.
using CheckpointPin = std::unique_ptr<FileLock>;

struct CheckpointInfo {
  Version version = 0;
  std::vector<std::string> tags;  // Sorted.
  bool temporary = false;
  // Or the damage that a quick look finds. Only VerifyFiles() reads every block.
  absl::StatusOr<Manifest> manifest;
};

// The checkpoints in a job directory. It holds no state, so it is cheap to copy, and any number of
// threads and processes may use one directory. Only the holder of LockJob() may commit or remove.
// A version that is not committed is NOT_FOUND, naming those that are.
class CheckpointStore {
 public:
  // Touches no file. `fs` must outlive the store and all that is made from it.
  explicit CheckpointStore(std::filesystem::path job_dir, FileSystem& fs = LocalFileSystem());
  // The store and its copies keep `fs` alive.
  CheckpointStore(std::filesystem::path job_dir, std::shared_ptr<FileSystem> fs);

  FileSystem& fs() const { return *fs_; }
  const std::filesystem::path& job_dir() const { return job_dir_; }
  std::filesystem::path CheckpointsDir() const;
  std::filesystem::path VersionDir(Version version) const;
  std::filesystem::path ManifestPath(Version version) const;
  std::filesystem::path CommittedPath(Version version) const;
  std::filesystem::path RemovedTagsDir() const;
  std::filesystem::path RetaggedDir() const;
  // Holds the versions that were set aside, which may be the only copies.
  std::filesystem::path DamagedDir() const;
  std::filesystem::path ShardDir(Version version, int32_t shard) const;
  // The record of a script's stages.
  std::filesystem::path StagesPath() const { return job_dir_ / "stages"; }
  // The shard's private folder, which is in no checkpoint.
  std::filesystem::path WorkDir(int32_t shard) const;

  // Makes the directory if need be. FAILED_PRECONDITION if another master keeps it for a second.
  absl::StatusOr<std::unique_ptr<FileLock>> LockJob() const;
  // Whether a master has it now. Creates nothing, and works on a read-only directory.
  absl::StatusOr<bool> IsJobLocked() const;

  // Committed versions, ascending, with the temporary and the damaged. None if the directory is
  // missing.
  absl::StatusOr<std::vector<Version>> Versions() const;
  absl::StatusOr<std::vector<CheckpointInfo>> List() const;
  absl::StatusOr<CheckpointInfo> Describe(Version version) const;
  // All but the manifest.
  absl::StatusOr<CheckpointInfo> ReadMarkers(Version version) const;
  // With or without a manifest, ascending.
  absl::StatusOr<std::vector<Version>> Folders() const;
  // Whether it was committed and has lost its manifest.
  absl::StatusOr<bool> IsLost(Version version) const;

  // Does not look at the shards' files.
  absl::StatusOr<Manifest> ReadManifest(Version version) const;

  // The committed version that a tag or a number names.
  absl::StatusOr<Version> Resolve(std::string_view tag_or_number) const;

  // Takes a few system calls, and works on a read-only directory.
  absl::StatusOr<CheckpointPin> Pin(Version version) const;
  absl::StatusOr<bool> IsPinned(Version version) const;

  // Makes a version exist, durably and with its tags, once every shard has saved it. ALREADY_EXISTS
  // if it does. After any other error it is absent, or whole if the storage refuses to undo it.
  absl::Status Commit(const Manifest& manifest, bool temporary = false,
                      std::span<const std::string> tags = {}) const;
  absl::Status MakePermanent(Version version) const;

  // Also makes the version permanent. A tag that is on another version is ALREADY_EXISTS, unless
  // `move` is set. A crash may leave a moving tag on both, and then it names the later one.
  absl::Status Tag(Version version, std::string_view tag, bool move = false) const;
  absl::Status Untag(std::string_view tag) const;
  // For one who knows the tag's `holders`, ascending: these look at no other version.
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

  // Returns false, and changes nothing, if the version is pinned or tagged. Also clears away a
  // version that was never committed.
  absl::StatusOr<bool> Remove(Version version) const;
  // Removes it in spite of pins and tags: for one that is damaged, or of an abandoned history.
  absl::Status Discard(Version version) const;
  // Moves it to DamagedDir() in spite of pins and tags, and returns its new path. Syncs nothing.
  absl::StatusOr<std::filesystem::path> SetAside(Version version) const;

  // Removes what is older than the newest `keep` permanent checkpoints that show no damage, unless
  // it is pinned, tagged or temporary. 0 keeps all. A version goes only once one of those
  // has been read back, as far as their files differ. Returns the versions removed, ascending.
  absl::StatusOr<std::vector<Version>> Prune(int64_t keep) const;

  // DATA_LOSS if a version that was committed has lost its manifest.
  absl::Status CheckForLostManifests() const;

  // Clears away unfinished saves and removals, and refuses a folder that is anything else. No shard
  // may be saving.
  absl::Status RemoveUncommitted() const;
  // Leaves those that are pinned.
  absl::Status RemoveTemporaries() const;

 private:
  // Ascending. NOT_FOUND if there are none.
  absl::StatusOr<std::vector<Version>> FindTag(std::string_view tag) const;
  absl::Status SetTagMarker(Version version, std::string_view tag, bool present) const;
  absl::Status NoSuchVersion(Version version) const;

  std::filesystem::path job_dir_;
  std::shared_ptr<FileSystem> fs_;  // Owns nothing if the caller does.
};

// A tag is a letter, then up to 63 letters, digits, '.', '_' or '-'.
absl::Status ValidateTag(std::string_view tag);

// ALREADY_EXISTS if a tag with these `holders`, ascending, names another version.
absl::Status CheckTagIsFree(std::string_view tag, std::span<const Version> holders,
                            Version version);

// For `which` "exist": "versions that exist: 10, 20", or "no versions exist". `versions` ascend.
std::string DescribeVersions(std::span<const Version> versions, const char* which);

}  // namespace tensorkeep::checkpoint
