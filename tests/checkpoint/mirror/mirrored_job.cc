#include "tests/checkpoint/mirror/mirrored_job.h"

#include <set>

#include "checkpoint/mirror/view.h"
#include "checkpoint/store/verify.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::checkpoint {

MirroredJob::MirroredJob(int32_t shards, FileSystem* shared)
    : shard_count(shards), mirror_fs(shared != nullptr ? *shared : fs) {
  OpenMirror();
}

void MirroredJob::Restart() {
  job.emplace(store, shard_count);
  job->SetUsers(200, static_cast<float>(++incarnation));
}

void MirroredJob::OpenMirror() {
  mirror.reset();
  ASSERT_OK_AND_ASSIGN(mirror, CheckpointMirror::Open(kMirrorDir, mirror_fs));
}

void MirroredJob::Commit(Version version, std::optional<SaveKind> kind) {
  if (!job) Restart();
  job->SetUsers(6, static_cast<float>(++clock * 1000));
  ASSERT_OK_AND_ASSIGN(Manifest manifest, job->Save(version, kind));
  manifest.created = absl::FromUnixSeconds(clock);
  manifest.keep = keep;
  manifest.incarnation = incarnation;
  manifest.job_id = job_id;
  ASSERT_OK(store.Commit(manifest));
  states[version] = job->blocks();
}

void MirroredJob::CommitAndAdd(Version version, std::optional<SaveKind> kind) {
  Commit(version, kind);
  ASSERT_OK(mirror->Add(store, version));
}

void MirroredJob::ExpectWhole(const CheckpointStore& checkpoints) const {
  ASSERT_OK(checkpoints.CheckForLostManifests());
  ASSERT_OK_AND_ASSIGN(const std::vector<Version> versions, checkpoints.Versions());
  for (const Version version : versions) {
    ASSERT_OK_AND_ASSIGN(const Blocks blocks, ReadBlocks(checkpoints, version));
    EXPECT_TRUE(blocks == states.at(version)) << checkpoints.VersionDir(version);
  }
}

void MirroredJob::ExpectTidy() const {
  const CheckpointStore mirrored = Mirrored();
  ASSERT_OK_AND_ASSIGN(const std::vector<Version> folders, mirrored.Folders());
  std::set<std::string> used;
  for (const Version version : folders) {
    ASSERT_OK_AND_ASSIGN(const Manifest manifest, mirrored.ReadManifest(version));
    for (const ShardFiles& shard : manifest.shards) {
      for (const SavedFile& file : shard.files) used.insert(PoolName(file));
    }
  }
  EXPECT_EQ(mirror_fs.List(PoolDir(kMirrorDir)).value(), std::vector(used.begin(), used.end()));
}

void MirroredJob::CorruptDeeply(const std::filesystem::path& path, size_t offset) {
  ASSERT_OK_AND_ASSIGN(const uint64_t checksum, QuickChecksum(fs, path));
  ASSERT_OK_AND_ASSIGN(std::string bytes, ReadFile(fs, path));
  bytes.at(offset) ^= 1;
  ASSERT_OK(WriteInPlace(fs, path, bytes));
  ASSERT_EQ(QuickChecksum(fs, path).value(), checksum);
}

SavedFile MirroredJob::LastSst(Version version) const {
  const Manifest manifest = store.ReadManifest(version).value();
  SavedFile last;
  for (const SavedFile& file : manifest.shards[0].files) {
    if (file.name.ends_with(".sst")) last = file;
  }
  return last;
}

void CloneTree(FileSystem& from_fs, const std::filesystem::path& from, FileSystem& to_fs,
               const std::filesystem::path& to) {
  ASSERT_OK(MakeDirectories(to_fs, to));
  ASSERT_OK_AND_ASSIGN(const std::vector<std::string> names, from_fs.List(from));
  for (const std::string& name : names) {
    if (!from_fs.Stat(from / name)->is_directory) {
      ASSERT_OK(WriteInPlace(to_fs, to / name, ReadFile(from_fs, from / name).value()));
    } else if (name != "shards") {
      CloneTree(from_fs, from / name, to_fs, to / name);
    }
  }
}

}  // namespace tensorkeep::checkpoint
