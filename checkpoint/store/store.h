#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/file_system.h"
#include "checkpoint/store/manifest.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::checkpoint {

// What a shard takes from a checkpoint when it starts. The checkpoint may have any shard count.
struct RestoreOptions {
  enum class Kind : uint8_t {
    // Weights, optimizer state, version and streams. The seed must be the checkpoint's.
    kResume,
    // As kResume, but each tensor's first declaration may change its learning rate.
    kNewRun,
    // The shard starts empty, at version 0. A tensor that is declared with the name, kind and shape
    // of one in the checkpoint gets its weights.
    kWeightsOnly,
  };

  Kind kind = Kind::kResume;
  std::string job_dir;
  Version version = 0;
};

// Keeps every process from removing a checkpoint, for as long as it lives.
using CheckpointPin = std::unique_ptr<FileLock>;

// The job's record: the files in its directory that say how to go on from its shards' logs.
inline constexpr std::array kRecordFiles = {"incarnation", "replicas", "stages", "feed"};

// Keeps a copy of one of them, by its name, where that outlasts the directory.
using RecordKeeper = std::function<absl::Status(const std::string&, std::string_view contents)>;

struct CheckpointInfo {
  Version version = 0;
  std::vector<std::string> tags;  // Sorted.
  bool temporary = false;
  // An error is the damage that a quick look finds. Only VerifyFiles() reads every byte.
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
  std::filesystem::path TagPath(Version version, std::string_view tag) const;
  std::filesystem::path RemovedTagsDir() const;
  std::filesystem::path RetaggedDir() const;
  // Holds the versions that were set aside, which may be the only copies.
  std::filesystem::path DamagedDir() const;
  std::filesystem::path ShardDir(Version version, int32_t shard) const;
  // The record of a script's stages.
  std::filesystem::path StagesPath() const { return job_dir_ / "stages"; }
  // The record of the files that the job has followed.
  std::filesystem::path FeedPath() const { return job_dir_ / "feed"; }
  // The shard's private folder, which is in no checkpoint.
  std::filesystem::path WorkDir(int32_t shard) const;
  // A copy whose WorkDir() is that of another of each shard's replicas than 0.
  CheckpointStore ForReplica(int32_t replica) const;
  // The folders of a job directory that shards use, besides their own.
  static std::set<std::string> SharedFolders() { return {"checkpoints", "corrupt"}; }

  // Replaces one of kRecordFiles atomically, once any RecordKeeper has it.
  absl::Status WriteRecord(const std::filesystem::path& path, std::string_view contents,
                           base::Outlasts crash = base::Outlasts::kMachine) const;
  CheckpointStore WithRecordKeeper(RecordKeeper keeper) const;

  // Makes the directory if need be. FAILED_PRECONDITION if another master keeps it for a second.
  absl::StatusOr<std::unique_ptr<FileLock>> LockJob() const;
  // Whether a master has the job lock now. Creates nothing, and works on a read-only directory.
  absl::StatusOr<bool> IsJobLocked() const;

  // Committed versions, ascending, with the temporary and the damaged. None if the directory is
  // missing.
  absl::StatusOr<std::vector<Version>> Versions() const;
  absl::StatusOr<std::vector<CheckpointInfo>> List() const;
  absl::StatusOr<CheckpointInfo> Describe(Version version) const;
  // A version's tags, and whether it is temporary. Does not read its manifest.
  absl::StatusOr<CheckpointInfo> ReadMarkers(Version version) const;
  // The versions that have a folder, with or without a manifest, ascending.
  absl::StatusOr<std::vector<Version>> Folders() const;
  // Whether the version was committed and has lost its manifest.
  absl::StatusOr<bool> IsLost(Version version) const;

  // Does not look at the shards' files.
  absl::StatusOr<Manifest> ReadManifest(Version version) const;

  // The versions that have the tag, ascending. NOT_FOUND if there are none.
  absl::StatusOr<std::vector<Version>> FindTag(std::string_view tag) const;
  // The committed version that a tag or a number names.
  absl::StatusOr<Version> Resolve(std::string_view tag_or_number) const;

  // Pinning takes a few system calls, and works on a read-only directory.
  absl::StatusOr<CheckpointPin> Pin(Version version) const;
  absl::StatusOr<bool> IsPinned(Version version) const;

  // Makes a version exist, durably and with its tags, once every shard has saved it. ALREADY_EXISTS
  // if it does. After any other error it is absent, or whole if the storage refuses to undo it.
  absl::Status Commit(const Manifest& manifest, bool temporary = false,
                      std::span<const std::string> tags = {}) const;
  absl::Status MakePermanent(Version version) const;

  // Returns false, and changes nothing, if the version is pinned or tagged. Also clears away a
  // version that was never committed.
  absl::StatusOr<bool> Remove(Version version) const;
  // Removes a version in spite of pins and tags, as when it is damaged, or of an abandoned history.
  absl::Status Discard(Version version) const;
  // Moves a version to DamagedDir() in spite of pins and tags, and returns its new path. Syncs
  // nothing.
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
  // Removes the temporary versions that are not pinned.
  absl::Status RemoveTemporaries() const;

 private:
  absl::Status NoSuchVersion(Version version) const;

  std::filesystem::path job_dir_;
  std::shared_ptr<FileSystem> fs_;  // Owns nothing if the caller does.
  int32_t replica_ = 0;
  RecordKeeper keeper_;  // May be empty.
};

// The version that a folder or a note is named after.
std::optional<Version> ParseVersion(std::string_view text);

// Drops an error that only says that a version has been removed meanwhile.
absl::Status UnlessGone(const absl::Status& status);

// A tag is a letter, then up to 63 letters, digits, '.', '_' or '-'.
absl::Status ValidateTag(std::string_view tag);

// For `which` "exist": "versions that exist: 10, 20", or "no versions exist". `versions` ascend.
std::string DescribeVersions(std::span<const Version> versions, const char* which);

}  // namespace tensorkeep::checkpoint
