#include "checkpoint/mirror/upload.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "checkpoint/blocks/database.h"
#include "checkpoint/mirror/history.h"
#include "checkpoint/mirror/view.h"
#include "checkpoint/store/pruning.h"
#include "checkpoint/store/tags.h"
#include "checkpoint/store/verify.h"

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;

std::vector<SavedFile> FilesOfAllShards(const Manifest& manifest) {
  std::vector<SavedFile> files;
  for (const ShardFiles& shard : manifest.shards) {
    files.insert(files.end(), shard.files.begin(), shard.files.end());
  }
  return files;
}

bool ListsFile(const VersionCatalog& catalog, const SavedFile& file) {
  const auto same = [&](const SavedFile& one) {
    return one.checksum == file.checksum && one == file;
  };
  const auto has = [&](const ShardFiles& shard) { return std::ranges::any_of(shard.files, same); };
  return std::any_of(catalog.rbegin(), catalog.rend(), [&](const auto& entry) {
    return entry.second.manifest && std::ranges::any_of(entry.second.manifest->shards, has);
  });
}

// Makes no call on the storage for a version that it does not add, retag or remove.
class MirrorUpload {
 public:
  MirrorUpload(const CheckpointStore& job, const VersionCatalog& own, MirrorState& state,
               std::stop_token stop)
      : job_(job),
        own_(own),
        state_(state),
        mirror_(state.versions.store()),
        mirrored_(state.versions.catalog()),
        fs_(mirror_.fs()),
        pool_(PoolDir(mirror_.job_dir())),
        stop_(std::move(stop)) {}

  absl::Status Run(Version version) {
    TK_RETURN_IF_ERROR(state_.history.Adopt(job_, mirrored_));
    // One of the same number stays until the files of its replacement are here.
    TK_RETURN_IF_ERROR(
        Discard([&](Version v) { return v != version && IsStale(own_, mirrored_, v); }));
    // First as well as last, or what a failed copy left could keep the storage full.
    TK_RETURN_IF_ERROR(Sweep());
    TK_RETURN_IF_ERROR(Copy(version, /*scrub=*/true));
    TK_RETURN_IF_ERROR(CopyTagged());
    TK_RETURN_IF_ERROR(UpdateTags());
    TK_RETURN_IF_ERROR(Prune());
    return Sweep();
  }

 private:
  absl::Status Discard(absl::FunctionRef<bool(Version)> unwanted) {
    const size_t before = mirrored_.size();
    TK_RETURN_IF_ERROR(DiscardIf(mirror_, mirrored_, unwanted));
    if (mirrored_.size() != before) state_.swept = false;
    return absl::OkStatus();
  }

  // Removes the folders that are no version, and then the files that no version has.
  absl::Status Sweep() {
    if (state_.swept) return absl::OkStatus();
    TK_ASSIGN_OR_RETURN(const std::vector<Version> folders, mirror_.Folders());
    for (const Version version : folders) {
      if (!mirrored_.contains(version)) TK_RETURN_IF_ERROR(mirror_.Discard(version));
    }
    std::set<std::string> listed;
    for (const auto& [version, entry] : mirrored_) {
      if (!entry.manifest) continue;
      for (const SavedFile& file : FilesOfAllShards(*entry.manifest)) listed.insert(PoolName(file));
    }
    TK_RETURN_IF_ERROR(MakeDirectories(fs_, pool_));
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> names, fs_.List(pool_));
    for (const std::string& name : names) {
      // NFS keeps a removed file that is still open under a name like ".nfs0001".
      if (listed.contains(name) || name.starts_with('.')) continue;
      TK_RETURN_IF_ERROR(RemoveAll(fs_, pool_ / name));
    }
    state_.swept = true;
    return absl::OkStatus();
  }

  absl::Status Copy(Version version, bool scrub) {
    TK_ASSIGN_OR_RETURN(const CheckpointPin pin, job_.Pin(version));
    TK_ASSIGN_OR_RETURN(const Manifest manifest, job_.ReadManifest(version));
    TK_RETURN_IF_ERROR(MakeDirectories(fs_, pool_));
    if (scrub) TK_RETURN_IF_ERROR(Scrub(manifest));
    const CorruptNotes notes(mirror_);
    for (int32_t shard = 0; shard < std::ssize(manifest.shards); ++shard) {
      for (const SavedFile& file : manifest.shards[shard].files) {
        TK_RETURN_IF_ERROR(
            CopyToPool(job_.ShardDir(version, shard) / file.name, file, notes.Has(file)));
      }
    }
    TK_RETURN_IF_ERROR(fs_.Sync(pool_));
    TK_RETURN_IF_ERROR(fs_.Sync(mirror_.job_dir()));
    // An earlier commit may have been cut off just before its last sync.
    if (Holds(mirrored_, manifest)) return fs_.Sync(mirror_.VersionDir(version));
    TK_RETURN_IF_ERROR(Commit(manifest));
    return state_.versions.Reload(version);
  }

  // Notes what it finds among the files that the version will share, so that it is copied again.
  absl::Status Scrub(const Manifest& manifest) {
    std::vector<SavedFile> files = FilesOfAllShards(manifest);
    std::erase_if(files, [&](const SavedFile& file) { return !ListsFile(mirrored_, file); });
    return state_.scrubber.Scrub(files, [&](const SavedFile& file) {
      const absl::Status read = ReadBack(mirror_, pool_ / PoolName(file), file);
      return absl::IsDataLoss(read) ? absl::OkStatus() : read;
    });
  }

  // A file is written under its final name, which nothing reads until a version has it.
  absl::Status CopyToPool(const Path& path, const SavedFile& file, bool corrupt) {
    const std::string name = PoolName(file);
    // Only these were once written whole.
    if (!corrupt && (copied_.contains(name) || ListsFile(mirrored_, file))) {
      TK_ASSIGN_OR_RETURN(const bool intact, IsIntact(fs_, pool_ / name, file));
      if (intact) return absl::OkStatus();
    }
    // The source is likely still in memory. Reading the copy back could mean a download.
    if (IsSst(name)) TK_RETURN_IF_ERROR(ReadBack(job_, path, file));
    TK_RETURN_IF_ERROR(TransferFile(file, job_.fs(), path, fs_, pool_ / name, stop_));
    copied_.insert(name);
    state_.scrubber.CountSaved(file.size);
    if (!corrupt) return absl::OkStatus();
    RemoveCorruptNote(mirror_, file);
    for (auto& [version, entry] : mirrored_) entry.damaged.reset();  // It may have been mended.
    return absl::OkStatus();
  }

  absl::Status Commit(const Manifest& manifest) {
    const Version version = manifest.version;
    TK_ASSIGN_OR_RETURN(const std::string text, ReadFile(job_.fs(), job_.ManifestPath(version)));
    TK_RETURN_IF_ERROR(state_.history.Record(job_, manifest));
    TK_RETURN_IF_ERROR(Discard([&](Version v) { return v == version; }));
    TK_RETURN_IF_ERROR(MakeDirectories(fs_, mirror_.VersionDir(version)));
    TK_RETURN_IF_ERROR(WriteInPlace(fs_, mirror_.ManifestPath(version), text));
    return WriteInPlace(fs_, mirror_.CommittedPath(version), "");
  }

  // A tag may come after its version was passed over, or pruned here.
  absl::Status CopyTagged() {
    for (const auto& [version, entry] : own_) {
      if (entry.tags.empty() || !entry.manifest || Holds(mirrored_, *entry.manifest)) continue;
      const absl::Status copied = Copy(version, /*scrub=*/false);
      // An old version that is damaged or gone must not hold up the new ones.
      if (!absl::IsDataLoss(copied) && !absl::IsNotFound(copied)) TK_RETURN_IF_ERROR(copied);
      if (!copied.ok()) state_.swept = false;
    }
    return absl::OkStatus();
  }

  // A tag that the job merely lacks stays: it was made here, or the job has lost its version.
  absl::Status UpdateTags() {
    std::map<std::string_view, Version> wanted;
    for (const auto& [version, entry] : own_) {
      for (const std::string& tag : entry.tags) wanted[tag] = version;
    }
    std::map<std::string_view, std::vector<Version>> holders;
    for (const auto& [version, entry] : mirrored_) {
      for (const std::string& tag : entry.tags) holders[tag].push_back(version);
    }
    bool changed = false;
    for (const auto& [tag, version] : wanted) {
      const std::vector<Version>& now = holders[tag];
      if ((now.size() == 1 && now[0] == version) || !ValidateTag(tag).ok()) continue;
      changed = true;
      const auto entry = mirrored_.find(version);
      TK_RETURN_IF_ERROR(entry != mirrored_.end() && entry->second.manifest
                             ? Tags(mirror_).PlaceTag(version, tag, now)
                             : Tags(mirror_).RemoveTag(tag, now));
    }
    TK_RETURN_IF_ERROR(Tags(job_).StartRecordingRemovedTags());
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> removed, Tags(job_).RemovedTags());
    for (const std::string& tag : removed) {
      if (wanted.contains(tag)) continue;
      TK_RETURN_IF_ERROR(Tags(mirror_).RemoveTag(tag, holders[tag]));
      TK_RETURN_IF_ERROR(Tags(job_).ForgetRemovedTag(tag));
    }
    return changed || !removed.empty() ? state_.versions.Refresh() : absl::OkStatus();
  }

  absl::Status Prune() {
    // Nothing else would ever remove these, and they are of no use.
    TK_RETURN_IF_ERROR(Discard([&](Version version) { return mirrored_.at(version).lost; }));
    const Manifest* const newest = NewestManifest(mirrored_);
    TK_ASSIGN_OR_RETURN(
        const VersionCatalog pruned,
        PruneCatalog(mirror_, mirrored_, newest != nullptr ? newest->keep : 0, stop_));
    for (const auto& [version, entry] : pruned) {
      if (!entry.manifest) {
        state_.swept = false;
        continue;
      }
      TK_RETURN_IF_ERROR(state_.history.Forget(job_, *entry.manifest));
      for (const SavedFile& file : FilesOfAllShards(*entry.manifest)) {
        if (!ListsFile(mirrored_, file)) TK_RETURN_IF_ERROR(RemoveAll(fs_, pool_ / PoolName(file)));
      }
    }
    return absl::OkStatus();
  }

  const CheckpointStore& job_;
  const VersionCatalog& own_;
  MirrorState& state_;
  const CheckpointStore& mirror_;
  VersionCatalog& mirrored_;
  FileSystem& fs_;
  const Path pool_;
  const std::stop_token stop_;
  std::set<std::string> copied_;  // Pool names.
};

}  // namespace

absl::Status UploadToMirror(const CheckpointStore& job, const VersionCatalog& own,
                            MirrorState& mirror, Version version, const std::stop_token& stop) {
  return MirrorUpload(job, own, mirror, stop).Run(version);
}

}  // namespace tensorkeep::checkpoint
