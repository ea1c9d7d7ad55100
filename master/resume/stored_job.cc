#include "master/resume/stored_job.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "checkpoint/mirror/mirror.h"
#include "checkpoint/store/verify.h"
#include "master/state/tasks/early_stopping.h"

namespace tensorkeep::master {
namespace {

// A running master may prune the newest version between the look at it and the pin.
constexpr int kPinAttempts = 10;

// Far below the speed of any working disk.
constexpr double kSlowestLoadBytesPerSecond = 2e6;

absl::Status WithAdvice(const checkpoint::CheckpointStore& store, Version version,
                        const absl::Status& damage) {
  if (damage.ok()) return damage;
  const absl::Status error = checkpoint::WithGoodVersions(
      store, WithContext(damage, absl::StrCat("cannot load version ", version)));
  return {error.code(),
          absl::StrFormat("%s\nTo go on from a good version V, copy it with `tensorkeep checkpoint "
                          "restore --job-dir %s --version V --to NEW_DIR`, and use NEW_DIR.",
                          error.message(), store.job_dir().string())};
}

absl::StatusOr<std::optional<Version>> NewestPermanent(const checkpoint::CheckpointStore& store) {
  TK_ASSIGN_OR_RETURN(std::vector<Version> versions, store.Versions());
  std::ranges::reverse(versions);
  for (const Version version : versions) {
    const absl::StatusOr<checkpoint::CheckpointInfo> info = store.Describe(version);
    if (absl::IsNotFound(info.status())) continue;  // Removed since the listing.
    TK_RETURN_IF_ERROR(info.status());
    if (!info->temporary) return std::optional(version);
  }
  return std::optional<Version>();
}

absl::StatusOr<StoredJob> Load(const checkpoint::CheckpointStore& store, Version version) {
  TK_ASSIGN_OR_RETURN(const checkpoint::CheckpointInfo info, store.Describe(version));
  TK_RETURN_IF_ERROR(WithAdvice(store, version, info.manifest.status()));
  StoredJob job = {store.job_dir(), *info.manifest};
  job.stopped_early = std::ranges::find(info.tags, kEarlyStopTag) != info.tags.end();
  if (job.manifest.job.empty()) return job;
  absl::StatusOr<JobRecord> record = DecodeJobRecord(job.manifest.job);
  TK_RETURN_IF_ERROR(WithContext(record.status(), store.ManifestPath(version).string()));
  job.record = *std::move(record);
  return job;
}

absl::StatusOr<PinnedJob> PinVersion(const checkpoint::CheckpointStore& store, Version version) {
  TK_ASSIGN_OR_RETURN(checkpoint::CheckpointPin pin, store.Pin(version));
  TK_ASSIGN_OR_RETURN(StoredJob job, Load(store, version));
  return PinnedJob{std::move(job), std::move(pin)};
}

}  // namespace

absl::StatusOr<std::optional<StoredJob>> RecoverJob(const checkpoint::CheckpointStore& store) {
  TK_RETURN_IF_ERROR(store.RemoveUncommitted());
  TK_RETURN_IF_ERROR(store.RemoveTemporaries());
  TK_ASSIGN_OR_RETURN(const std::optional<Version> newest, NewestPermanent(store));
  // The job is about to reach such a version again, perhaps with other weights.
  TK_ASSIGN_OR_RETURN(const std::vector<Version> versions, store.Versions());
  if (!versions.empty() && versions.back() != newest) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "another command is reading the temporary checkpoint %d in %s; try again when it has ended",
        versions.back(), store.job_dir().string()));
  }
  if (!newest) return std::optional<StoredJob>();
  TK_ASSIGN_OR_RETURN(StoredJob job, Load(store, *newest));
  return std::optional(std::move(job));
}

absl::StatusOr<PinnedJob> PinJob(const checkpoint::CheckpointStore& store,
                                 const std::string& tag_or_number) {
  if (!tag_or_number.empty()) {
    TK_ASSIGN_OR_RETURN(const Version version, store.Resolve(tag_or_number));
    return PinVersion(store, version);
  }
  TK_RETURN_IF_ERROR(store.CheckForLostManifests());  // One might have been the newest.
  for (int attempt = 1;; ++attempt) {
    TK_ASSIGN_OR_RETURN(const std::optional<Version> newest, NewestPermanent(store));
    if (!newest) {
      return absl::NotFoundError(
          absl::StrFormat("%s has no checkpoint; give the --job-dir of a job that has taken one",
                          store.job_dir().string()));
    }
    absl::StatusOr<PinnedJob> pinned = PinVersion(store, *newest);
    if (!absl::IsNotFound(pinned.status()) || attempt == kPinAttempts) return pinned;
  }
}

absl::Status FindDamage(const StoredJob& job) {
  const checkpoint::CheckpointStore store = checkpoint::OpenCheckpoints(job.job_dir);
  const absl::Status verified = checkpoint::VerifyFiles(store, job.version());
  // A version that has since been pruned was loaded long ago.
  if (!absl::IsDataLoss(verified)) return absl::OkStatus();
  return WithAdvice(store, job.version(), verified);
}

absl::Duration LoadTime(const checkpoint::Manifest& manifest) {
  return absl::Seconds(static_cast<double>(manifest.size()) / kSlowestLoadBytesPerSecond);
}

}  // namespace tensorkeep::master
