#include "checkpoint/store/pruning.h"

#include <algorithm>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "checkpoint/blocks/database.h"
#include "checkpoint/store/scrub.h"

namespace tensorkeep::checkpoint {
namespace {

// A version goes only once a kept one is known to be good if it is. Damage to a file that the two
// share harms both, so only the kept one's other files are read: what was saved in between.
class Pruning {
 public:
  Pruning(const CheckpointStore& store, VersionCatalog& catalog, int64_t keep, std::stop_token stop)
      : store_(store), catalog_(catalog), keep_(keep), stop_(std::move(stop)) {}

  absl::StatusOr<VersionCatalog> Run() {
    VersionCatalog removed;
    TK_ASSIGN_OR_RETURN(oldest_kept_, FindOldestKept());
    std::vector<Version> older;
    for (const auto& [version, entry] : catalog_) {
      if (version < oldest_kept_ && entry.tags.empty() && !entry.lost) older.push_back(version);
    }
    std::ranges::reverse(older);
    for (const Version version : older) {
      TK_ASSIGN_OR_RETURN(const bool pinned, store_.IsPinned(version));
      TK_ASSIGN_OR_RETURN(const bool superseded, pinned ? false : IsSuperseded(version));
      TK_ASSIGN_OR_RETURN(const bool gone, superseded ? store_.Remove(version) : false);
      if (gone) removed.insert(catalog_.extract(version));
    }
    return removed;
  }

 private:
  static absl::StatusOr<bool> IsDamage(const absl::Status& status) {
    if (status.ok()) return false;
    if (absl::IsDataLoss(status) || absl::IsNotFound(status)) return true;
    return status;
  }

  absl::Status QuickCheck(Version version) const {
    TK_ASSIGN_OR_RETURN(const CheckpointInfo info, store_.Describe(version));
    return info.manifest.status();
  }

  // Nothing if too few versions are free of known damage.
  absl::StatusOr<std::optional<Version>> FindOldestKept() {
    int64_t kept = 0;
    for (auto& [version, entry] : std::views::reverse(catalog_)) {
      if (!entry.manifest) continue;
      if (!entry.damaged.has_value()) {
        TK_ASSIGN_OR_RETURN(entry.damaged, IsDamage(QuickCheck(version)));
      }
      if (!*entry.damaged && ++kept == keep_) return std::optional(version);
    }
    return std::optional<Version>();
  }

  absl::StatusOr<bool> IsSuperseded(Version version) {
    while (version < oldest_kept_) {
      CatalogEntry& kept = catalog_.at(*oldest_kept_);
      TK_ASSIGN_OR_RETURN(kept.damaged, IsDamage(CheckAgainst(*kept.manifest, version)));
      if (!*kept.damaged) return true;
      TK_ASSIGN_OR_RETURN(oldest_kept_, FindOldestKept());
    }
    return false;
  }

  absl::Status CheckAgainst(const Manifest& kept, Version other) {
    if (checked_ != kept.version) {
      TK_RETURN_IF_ERROR(QuickCheck(kept.version));
      // Its commit may have been cut off just before this sync.
      TK_RETURN_IF_ERROR(store_.fs().Sync(store_.VersionDir(kept.version)));
      checked_ = kept.version;
    }
    for (int32_t shard = 0; shard < std::ssize(kept.shards); ++shard) {
      for (const SavedFile& file : kept.shards[shard].files) {
        if (!IsSst(file.name)) continue;
        if (stop_.stop_requested()) return absl::CancelledError("stopped pruning");
        const std::filesystem::path path = store_.ShardDir(kept.version, shard) / file.name;
        TK_ASSIGN_OR_RETURN(const FileInfo info, store_.fs().Stat(path));
        const auto twin = store_.fs().Stat(store_.ShardDir(other, shard) / file.name);
        if (twin.ok() && twin->identity == info.identity) continue;
        const auto [verdict, is_new] = verdicts_.try_emplace({info.identity, file.checksum});
        if (is_new) verdict->second = ReadBack(store_, path, file);
        TK_RETURN_IF_ERROR(verdict->second);
      }
    }
    return absl::OkStatus();
  }

  const CheckpointStore& store_;
  VersionCatalog& catalog_;
  const int64_t keep_;
  const std::stop_token stop_;
  std::optional<Version> oldest_kept_;  // No version is below an empty one.
  std::optional<Version> checked_;      // The last that was synced and passed the quick check.
  std::map<std::pair<uint64_t, uint64_t>, absl::Status> verdicts_;  // By identity and checksum.
};

}  // namespace

absl::StatusOr<VersionCatalog> PruneCatalog(const CheckpointStore& store, VersionCatalog& catalog,
                                            int64_t keep, const std::stop_token& stop) {
  if (keep < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot keep ", keep, " checkpoints; 0 keeps them all"));
  }
  if (keep == 0 || std::ssize(catalog) <= keep) return VersionCatalog();
  return Pruning(store, catalog, keep, stop).Run();
}

}  // namespace tensorkeep::checkpoint
