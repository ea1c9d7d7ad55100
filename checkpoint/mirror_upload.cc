#include "checkpoint/mirror_upload.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "checkpoint/database.h"
#include "checkpoint/mirror_file_system.h"
#include "checkpoint/mirror_transfer.h"

namespace tensorkeep {
namespace {

using Path = std::filesystem::path;

class MirrorUpload {
 public:
  MirrorUpload(const CheckpointStore& job, const Catalog& own, const CheckpointStore& mirror,
               Catalog mirrored, std::stop_token stop)
      : job_(job),
        own_(own),
        mirror_(mirror),
        fs_(mirror.fs()),
        pool_(PoolDir(mirror.job_dir())),
        stop_(std::move(stop)),
        mirrored_(std::move(mirrored)) {}

  absl::Status Run(Version version) {
    TK_RETURN_IF_ERROR(
        DiscardIf(mirror_, mirrored_, [&](Version v) { return IsStale(own_, mirrored_, v); }));
    // First as well as last, or what a failed copy left could keep the storage full.
    TK_RETURN_IF_ERROR(Sweep());
    TK_RETURN_IF_ERROR(Copy(version));
    TK_RETURN_IF_ERROR(CopyTagged());
    TK_RETURN_IF_ERROR(UpdateTags());
    return Prune();
  }

 private:
  // Removes the folders that are no version, and then the files that no version has.
  absl::Status Sweep() {
    TK_ASSIGN_OR_RETURN(const std::vector<Version> folders, mirror_.Folders());
    for (const Version version : folders) {
      if (!mirrored_.contains(version)) TK_RETURN_IF_ERROR(mirror_.Discard(version));
    }
    pooled_.clear();
    for (const auto& [version, entry] : mirrored_) {
      if (!entry.manifest) continue;
      for (const ShardFiles& shard : entry.manifest->shards) {
        for (const SavedFile& file : shard.files) pooled_.insert(PoolName(file));
      }
    }
    TK_RETURN_IF_ERROR(MakeDirectories(fs_, pool_));
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, fs_.List(pool_));
    for (const std::string& name : names) {
      // NFS keeps a removed file that is still open under a name like ".nfs0001".
      if (pooled_.contains(name) || name.starts_with('.')) continue;
      TK_RETURN_IF_ERROR(RemoveAll(fs_, pool_ / name));
    }
    return absl::OkStatus();
  }

  absl::Status Copy(Version version) {
    TK_ASSIGN_OR_RETURN(const CheckpointPin pin, job_.Pin(version));
    TK_ASSIGN_OR_RETURN(Manifest manifest, job_.ReadManifest(version));
    for (int32_t shard = 0; shard < std::ssize(manifest.shards); ++shard) {
      for (const SavedFile& file : manifest.shards[shard].files) {
        TK_RETURN_IF_ERROR(CopyToPool(job_.ShardDir(version, shard) / file.name, file));
      }
    }
    TK_RETURN_IF_ERROR(fs_.Sync(pool_));
    TK_RETURN_IF_ERROR(fs_.Sync(mirror_.job_dir()));
    // An earlier commit may have been cut off just before its last sync.
    if (Holds(mirrored_, manifest)) return fs_.Sync(mirror_.VersionDir(version));
    TK_RETURN_IF_ERROR(Commit(version));
    mirrored_[version] = {.manifest = std::move(manifest)};
    return absl::OkStatus();
  }

  // A file is written under its final name, which nothing reads until a version has it.
  absl::Status CopyToPool(const Path& path, const SavedFile& file) {
    const std::string name = PoolName(file);
    if (pooled_.contains(name)) {
      TK_ASSIGN_OR_RETURN(const bool intact, IsIntact(fs_, pool_ / name, file));
      if (intact) return absl::OkStatus();
    }
    // The source is likely still in memory. Reading the copy back could mean a download.
    if (IsSst(name)) TK_RETURN_IF_ERROR(VerifySst(job_.fs(), path));
    TK_RETURN_IF_ERROR(TransferFile(file, job_.fs(), path, fs_, pool_ / name, stop_));
    pooled_.insert(name);
    return absl::OkStatus();
  }

  absl::Status Commit(Version version) {
    TK_ASSIGN_OR_RETURN(const std::string text, ReadFile(job_.fs(), job_.ManifestPath(version)));
    if (mirrored_.erase(version) > 0) TK_RETURN_IF_ERROR(mirror_.Discard(version));
    TK_RETURN_IF_ERROR(MakeDirectories(fs_, mirror_.VersionDir(version)));
    TK_RETURN_IF_ERROR(WriteInPlace(fs_, mirror_.ManifestPath(version), text));
    return WriteInPlace(fs_, mirror_.CommittedPath(version), "");
  }

  // A tag may come after its version was passed over, or pruned here.
  absl::Status CopyTagged() {
    for (const auto& [version, entry] : own_) {
      if (entry.tags.empty() || !entry.manifest || Holds(mirrored_, *entry.manifest)) continue;
      const absl::Status copied = Copy(version);
      // An old version that is damaged or gone must not hold up the new ones.
      if (!absl::IsDataLoss(copied) && !absl::IsNotFound(copied)) TK_RETURN_IF_ERROR(copied);
    }
    return absl::OkStatus();
  }

  // A tag that the job merely lacks stays: it was made here, or the job has lost its version.
  absl::Status UpdateTags() {
    std::map<std::string, Version> wanted;
    for (const auto& [version, entry] : own_) {
      for (const std::string& tag : entry.tags) wanted[tag] = version;
    }
    TK_RETURN_IF_ERROR(job_.StartRecordingRemovedTags());
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> removed, job_.RemovedTags());
    for (const auto& [version, entry] : mirrored_) {
      for (const std::string& tag : entry.tags) {
        const auto own = wanted.find(tag);
        const bool gone =
            own == wanted.end() ? std::ranges::binary_search(removed, tag) : own->second != version;
        if (gone) TK_RETURN_IF_ERROR(mirror_.Untag(tag));
      }
    }
    for (const auto& [tag, version] : wanted) {
      const auto entry = mirrored_.find(version);
      if (entry == mirrored_.end() || !entry->second.manifest || !ValidateTag(tag).ok()) continue;
      if (std::ranges::binary_search(entry->second.tags, tag)) continue;
      TK_RETURN_IF_ERROR(mirror_.Tag(version, tag));
    }
    for (const std::string& tag : removed) {
      if (!wanted.contains(tag)) TK_RETURN_IF_ERROR(job_.ForgetRemovedTag(tag));
    }
    return absl::OkStatus();
  }

  absl::Status Prune() {
    int64_t keep = 0;  // The newest version's.
    for (const auto& [version, entry] : mirrored_) {
      if (entry.manifest) keep = entry.manifest->keep;
    }
    TK_ASSIGN_OR_RETURN(const std::vector<Version> pruned, mirror_.Prune(keep));
    for (const Version version : pruned) mirrored_.erase(version);
    // Nothing else would ever remove these, and they are of no use.
    TK_ASSIGN_OR_RETURN(const std::vector<Version> lost, mirror_.LostVersions());
    for (const Version version : lost) mirrored_.erase(version);
    return Sweep();
  }

  const CheckpointStore& job_;
  const Catalog& own_;
  const CheckpointStore& mirror_;
  FileSystem& fs_;
  const Path pool_;
  const std::stop_token stop_;
  Catalog mirrored_;
  std::set<std::string> pooled_;  // The files that were once written whole.
};

}  // namespace

absl::Status UploadToMirror(const CheckpointStore& job, const Catalog& own,
                            const CheckpointStore& mirror, Catalog mirrored, Version version,
                            const std::stop_token& stop) {
  return MirrorUpload(job, own, mirror, std::move(mirrored), stop).Run(version);
}

}  // namespace tensorkeep
