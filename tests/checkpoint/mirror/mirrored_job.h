#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/mirror/mirror.h"
#include "tests/checkpoint/support/fault_file_system.h"
#include "tests/checkpoint/test_job.h"

namespace tensorkeep::checkpoint {

// A job in /job with its mirror in /shared/mirror, which remembers what each version should hold.
struct MirroredJob {
  static constexpr uint64_t kJobId = 42;
  static constexpr const char* kMirrorDir = "/shared/mirror";

  // The mirror is on `shared`, if that is given.
  explicit MirroredJob(int32_t shards = 2, FileSystem* shared = nullptr);

  // Changes some rows, and commits to the job directory alone.
  void Commit(Version version, std::optional<SaveKind> kind = std::nullopt);
  void CommitAndAdd(Version version, std::optional<SaveKind> kind = std::nullopt);
  // New shards, in a new incarnation.
  void Restart();
  void OpenMirror();

  CheckpointStore Mirrored() const { return OpenCheckpoints(kMirrorDir, mirror_fs); }
  // Every version that `checkpoints` lists is whole, and is the last that was committed as such.
  void ExpectWhole(const CheckpointStore& checkpoints) const;
  // The pool has the files of the mirror's versions, and no others.
  void ExpectTidy() const;

  // Changes a byte of an SST file under all of its names, which a quick look misses.
  void CorruptDeeply(const std::filesystem::path& path, size_t offset = 20);
  // The last one in shard 0's folder.
  SavedFile LastSst(Version version) const;

  const int32_t shard_count;
  FaultFileSystem fs;
  FileSystem& mirror_fs;
  const CheckpointStore store{"/job", fs};
  std::optional<TestJob> job;  // From the first commit.
  std::unique_ptr<CheckpointMirror> mirror;
  std::map<Version, Blocks> states;
  uint64_t job_id = kJobId;
  uint64_t incarnation = 0;
  int64_t keep = 0;
  int64_t clock = 0;  // In seconds.
};

// Copies a folder, without the shards' own. Much quicker than saving again.
void CloneTree(FileSystem& from_fs, const std::filesystem::path& from, FileSystem& to_fs,
               const std::filesystem::path& to);

}  // namespace tensorkeep::checkpoint
