#include "checkpoint/mirror/repair.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "checkpoint/blocks/database.h"
#include "checkpoint/mirror/view.h"
#include "checkpoint/store/scrub.h"
#include "checkpoint/store/tags.h"
#include "checkpoint/store/verify.h"

namespace tensorkeep::checkpoint {
namespace {

using Path = std::filesystem::path;

struct NeededFile {
  Path path;  // In the job directory.
  SavedFile file;
};

// What it takes to make one of the mirror's versions whole in the job directory.
struct RepairPlan {
  Manifest manifest;
  bool in_place = false;  // The job directory has the manifest, and keeps its good files.
  std::vector<NeededFile> files;
};

// Only DATA_LOSS counts as damage. Any other error ends the repair, so that a passing fault never
// costs a version.
class JobRepair {
 public:
  JobRepair(const CheckpointStore& job, VersionCatalog own, const CheckpointStore& mirror,
            VersionCatalog mirrored, RepairOptions options)
      : job_(job),
        fs_(job.fs()),
        mirror_(mirror),
        options_(std::move(options)),
        own_(std::move(own)),
        mirrored_(std::move(mirrored)) {}

  absl::StatusOr<std::optional<Version>> Run() {
    constexpr std::optional<Version> kUnchanged;
    TK_ASSIGN_OR_RETURN(const std::optional<Version> whole, NewestWhole());
    const bool damaged = !own_.empty() && whole != own_.rbegin()->first;
    if (mirrored_.empty()) return kUnchanged;
    if (whole && !damaged) TK_RETURN_IF_ERROR(CheckNoFork(*whole));
    TK_ASSIGN_OR_RETURN(const std::optional<RepairPlan> plan, FetchNewestAfter(whole));
    const std::optional<Version> newest = plan ? plan->manifest.version : whole;
    if (!newest) {
      if (damaged) return kUnchanged;
      return absl::DataLossError(absl::StrCat(
          "no checkpoint in ", mirror_.job_dir().string(), " is whole (", mirror_damage_,
          "); to start afresh, empty it or give another --checkpoint-dir"));
    }

    // Each step leaves the next repair a reason to run, until the last. And the job's manifests
    // must outlast the versions that they show to be stale.
    TK_RETURN_IF_ERROR(DiscardIf(mirror_, mirrored_, [&](Version version) {
      if (version == newest && !plan) return !Holds(mirrored_, *own_.at(version).manifest);
      return version > newest || IsStale(own_, mirrored_, version);
    }));
    if (!plan && !damaged) {
      TK_RETURN_IF_ERROR(RestoreTagged(*newest));
      return kUnchanged;
    }
    if (options_.holds_no_job) {
      TK_RETURN_IF_ERROR(MakeDirectories(fs_, job_.job_dir()));
      TK_RETURN_IF_ERROR(
          WriteFileAtomically(fs_, RestoredNotePath(job_), mirror_.job_dir().native()));
    }
    TK_RETURN_IF_ERROR(MendBefore(*newest));
    for (auto later = own_.upper_bound(*newest); later != own_.end(); later = own_.erase(later)) {
      TK_RETURN_IF_ERROR(SetAside(later->first));
    }
    if (plan) TK_RETURN_IF_ERROR(Install(*plan));
    TK_RETURN_IF_ERROR(RestoreTagged(*newest));
    return newest;
  }

 private:
  // The mirror's later versions are this job's own only if it also has the one that they follow.
  absl::Status CheckNoFork(Version newest) const {
    if (Holds(mirrored_, *own_.at(newest).manifest)) return absl::OkStatus();
    const auto later = std::find_if(mirrored_.rbegin(), mirrored_.rend(), [&](const auto& entry) {
      return entry.first > newest && entry.second.manifest &&
             !IsStale(own_, mirrored_, entry.first);
    });
    if (later == mirrored_.rend()) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrFormat(
        "%s has version %d but not the newest checkpoint in %s, of version %d, so it may belong to "
        "a copy of the job that took another way. To go on from version %d, give a new "
        "--checkpoint-dir; to go on from version %d, give a new --job-dir",
        mirror_.job_dir().string(), later->first, job_.job_dir().string(), newest, newest,
        later->first));
  }

  absl::StatusOr<bool> IsGood(const NeededFile& needed) {
    const auto& [path, file] = needed;
    TK_ASSIGN_OR_RETURN(const bool intact, IsIntact(fs_, path, file));
    const bool suspect = options_.thorough || notes_.Has(file);
    if (!intact || !suspect || !IsSst(file.name)) return intact;
    TK_ASSIGN_OR_RETURN(const FileInfo info, fs_.Stat(path));
    const auto [verdict, is_new] = verdicts_.try_emplace({info.identity, file.checksum});
    if (is_new) verdict->second = VerifySst(fs_, path);
    if (absl::IsDataLoss(verdict->second)) return false;
    TK_RETURN_IF_ERROR(verdict->second);
    return true;
  }

  std::vector<NeededFile> AllFiles(const Manifest& manifest) const {
    std::vector<NeededFile> files;
    for (int32_t shard = 0; shard < std::ssize(manifest.shards); ++shard) {
      for (const SavedFile& file : manifest.shards[shard].files) {
        files.push_back({job_.ShardDir(manifest.version, shard) / file.name, file});
      }
    }
    return files;
  }

  absl::StatusOr<bool> IsWhole(const CatalogEntry& entry) {
    if (!entry.manifest) return false;
    for (const NeededFile& needed : AllFiles(*entry.manifest)) {
      TK_ASSIGN_OR_RETURN(const bool good, IsGood(needed));
      if (!good) return false;
    }
    return true;
  }

  absl::StatusOr<std::optional<Version>> NewestWhole() {
    for (auto entry = own_.rbegin(); entry != own_.rend(); ++entry) {
      TK_ASSIGN_OR_RETURN(const bool whole, IsWhole(entry->second));
      if (whole) return std::optional(entry->first);
    }
    return std::optional<Version>();
  }

  absl::StatusOr<std::optional<RepairPlan>> FetchNewestAfter(std::optional<Version> whole) {
    for (auto entry = mirrored_.rbegin(); entry != mirrored_.rend() && entry->first > whole;
         ++entry) {
      TK_ASSIGN_OR_RETURN(std::optional<RepairPlan> plan, TryToFetch(entry->first));
      if (plan) return plan;
    }
    return std::optional<RepairPlan>();
  }

  // Nothing if the mirror cannot supply the version.
  absl::StatusOr<std::optional<RepairPlan>> TryToFetch(Version version) {
    if (!mirrored_.contains(version) || IsStale(own_, mirrored_, version)) {
      return std::optional<RepairPlan>();
    }
    absl::StatusOr<RepairPlan> plan = FetchVersion(version);
    if (plan.ok()) return std::optional(*std::move(plan));
    if (!absl::IsDataLoss(plan.status())) return plan.status();
    if (mirror_damage_.empty()) mirror_damage_ = std::string(plan.status().message());
    return std::optional<RepairPlan>();
  }

  absl::StatusOr<RepairPlan> FetchVersion(Version version) {
    if (!mirrored_.at(version).manifest) {
      return absl::DataLossError(mirror_.ManifestPath(version).string() + " is missing or corrupt");
    }
    RepairPlan plan;
    TK_ASSIGN_OR_RETURN(plan.manifest, mirror_.ReadManifest(version));
    plan.in_place = Holds(own_, plan.manifest);
    for (NeededFile& needed : AllFiles(plan.manifest)) {
      if (plan.in_place) {
        TK_ASSIGN_OR_RETURN(const bool good, IsGood(needed));
        if (good) continue;
      }
      TK_RETURN_IF_ERROR(FetchFile(needed.file));
      plan.files.push_back(std::move(needed));
    }
    return plan;
  }

  absl::Status FetchFile(const SavedFile& file) {
    const std::string name = PoolName(file);
    if (fetched_.contains(name)) return absl::OkStatus();
    const Path source = PoolDir(mirror_.job_dir()) / name;
    const Path fetched = FetchDir(job_) / name;
    TK_RETURN_IF_ERROR(MakeDirectories(fs_, FetchDir(job_)));
    TK_RETURN_IF_ERROR(TransferFile(file, mirror_.fs(), source, fs_, fetched));
    if (IsSst(name)) {
      TK_RETURN_IF_ERROR(WithContext(VerifySst(fs_, fetched), "cannot use " + source.string()));
    }
    fetched_.insert(name);
    return absl::OkStatus();
  }

  // Leaves no damaged version before `newest`.
  absl::Status MendBefore(Version newest) {
    for (const auto& [version, entry] : own_) {
      if (version >= newest) break;
      TK_ASSIGN_OR_RETURN(const bool whole, IsWhole(entry));
      if (whole) continue;
      TK_ASSIGN_OR_RETURN(const std::optional<RepairPlan> plan, TryToFetch(version));
      TK_RETURN_IF_ERROR(plan ? Install(*plan) : SetAside(version));
    }
    return absl::OkStatus();
  }

  // A tag that the job did not know of would be taken for free, and its only copy then pruned.
  absl::Status RestoreTagged(Version newest) {
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> removed, Tags(job_).RemovedTags());
    for (const auto& [version, entry] : mirrored_) {
      const auto is_lost = [&, holder = version](const std::string& tag) {
        const std::vector<Version> holders = TagHolders(own_, tag);
        return holders.empty() ? !own_.contains(holder) && !std::ranges::binary_search(removed, tag)
                               : holders.back() == holder && HasCorruptFile(holder);
      };
      if (version >= newest || std::ranges::none_of(entry.tags, is_lost)) continue;
      TK_ASSIGN_OR_RETURN(const std::optional<RepairPlan> plan, TryToFetch(version));
      if (plan) TK_RETURN_IF_ERROR(Install(*plan));
    }
    return absl::OkStatus();
  }

  bool HasCorruptFile(Version version) const {
    const std::optional<Manifest>& manifest = own_.at(version).manifest;
    return manifest && std::ranges::any_of(AllFiles(*manifest), [&](const NeededFile& needed) {
             return notes_.Has(needed.file);
           });
  }

  absl::Status SetAside(Version version) {
    TK_ASSIGN_OR_RETURN(const Path aside, job_.SetAside(version));
    if (options_.on_set_aside) {
      options_.on_set_aside(absl::StrFormat(
          "version %d is damaged and could not be mended from %s, so it has been moved to %s; "
          "remove it once it is of no more use",
          version, mirror_.job_dir().string(), aside.string()));
    }
    TK_RETURN_IF_ERROR(fs_.Sync(job_.DamagedDir()));
    return fs_.Sync(job_.CheckpointsDir());
  }

  absl::Status Install(const RepairPlan& plan) {
    const Version version = plan.manifest.version;
    if (!plan.in_place) {
      TK_RETURN_IF_ERROR(own_.contains(version) ? SetAside(version) : job_.Discard(version));
    }
    std::set<Path> folders;
    for (const NeededFile& needed : plan.files) {
      const Path folder = needed.path.parent_path();
      if (folders.insert(folder).second) TK_RETURN_IF_ERROR(MakeDirectories(fs_, folder));
      TK_RETURN_IF_ERROR(Place(needed));
    }
    for (const Path& folder : folders) TK_RETURN_IF_ERROR(fs_.Sync(folder));
    if (plan.in_place) return fs_.Sync(job_.VersionDir(version));
    TK_RETURN_IF_ERROR(job_.Commit(plan.manifest));
    return RestoreTags(version);
  }

  // By a hard link if it can, so that versions share their files as they did before.
  absl::Status Place(const NeededFile& needed) {
    const auto& [path, file] = needed;
    const Path fetched = FetchDir(job_) / PoolName(file);
    TK_RETURN_IF_ERROR(RemoveAll(fs_, path));
    absl::Status linked = fs_.Link(fetched, path);
    if (!absl::IsUnimplemented(linked)) return linked;
    const Path draft = FetchDir(job_) / file.name;
    TK_RETURN_IF_ERROR(TransferFile(file, fs_, fetched, fs_, draft));
    return fs_.Rename(draft, path);
  }

  absl::Status RestoreTags(Version version) {
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> removed, Tags(job_).RemovedTags());
    std::vector<std::string> tags = mirrored_.at(version).tags;
    if (const auto own = own_.find(version); own != own_.end()) {
      tags.insert(tags.end(), own->second.tags.begin(), own->second.tags.end());
    }
    for (const std::string& tag : tags) {
      if (!ValidateTag(tag).ok() || std::ranges::binary_search(removed, tag)) continue;
      const absl::Status tagged = Tags(job_).Tag(version, tag);
      if (!absl::IsAlreadyExists(tagged)) TK_RETURN_IF_ERROR(tagged);  // It has moved since.
    }
    return absl::OkStatus();
  }

  const CheckpointStore& job_;
  FileSystem& fs_;
  const CheckpointStore& mirror_;
  const RepairOptions options_;
  VersionCatalog own_;
  VersionCatalog mirrored_;
  const CorruptNotes notes_{job_};
  // Of the SST files that have been read whole, by identity and checksum.
  std::map<std::pair<uint64_t, uint64_t>, absl::Status> verdicts_;
  std::set<std::string> fetched_;  // Pool names.
  std::string mirror_damage_;      // The first that was found.
};

}  // namespace

Path FetchDir(const CheckpointStore& job) { return job.job_dir() / "restoring"; }

Path RestoredNotePath(const CheckpointStore& job) { return job.job_dir() / "refilled"; }

absl::StatusOr<std::optional<Version>> RepairFromMirror(const CheckpointStore& job,
                                                        VersionCatalog own,
                                                        const CheckpointStore& mirror,
                                                        VersionCatalog mirrored,
                                                        RepairOptions options) {
  absl::StatusOr<std::optional<Version>> newest =
      JobRepair(job, std::move(own), mirror, std::move(mirrored), std::move(options)).Run();
  // The versions are as good without this, and the next repair tries again.
  RemoveAll(job.fs(), FetchDir(job)).IgnoreError();
  return newest;
}

}  // namespace tensorkeep::checkpoint
