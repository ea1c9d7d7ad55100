#include "serving/follower.h"

#include <algorithm>
#include <optional>

namespace tensorkeep::serving {

absl::Status Follower::Retry::PutOff(const absl::Status& error, absl::Time now) {
  constexpr absl::Duration kLongestPause = absl::Minutes(5);
  const std::string next_step = "; trying again in " + absl::FormatDuration(pause);
  due = now + pause;
  pause = std::min(2 * pause, kLongestPause);
  return {error.code(), absl::StrCat(error.message(), next_step)};
}

absl::StatusOr<std::vector<Follower::Candidate>> Follower::ListCandidates() const {
  const checkpoint::CheckpointStore& store = model_.store();
  const std::optional<Bookmark> served = model_.Current();
  TK_ASSIGN_OR_RETURN(std::vector<Version> versions, store.Folders());
  std::ranges::reverse(versions);
  std::vector<Candidate> candidates;
  for (const Version version : versions) {
    const absl::StatusOr<checkpoint::FileInfo> manifest =
        store.fs().Stat(store.ManifestPath(version));
    if (!absl::IsNotFound(manifest.status())) TK_RETURN_IF_ERROR(manifest.status());
    if (served && version == served->id.version) {
      if (manifest.ok() && manifest->identity == served->pin->identity()) break;
      // A removal takes this marker first. So the manifest is lost, and that is no rollback.
      TK_ASSIGN_OR_RETURN(const bool marked,
                          checkpoint::Exists(store.fs(), store.CommittedPath(version)));
      if (!manifest.ok() && marked) break;
    }
    if (!manifest.ok()) continue;
    const absl::StatusOr<checkpoint::CheckpointInfo> markers = store.ReadMarkers(version);
    if (!absl::IsNotFound(markers.status())) TK_RETURN_IF_ERROR(markers.status());
    if (markers.ok() && !markers->temporary) candidates.push_back({version, manifest->identity});
  }
  return candidates;
}

std::vector<absl::StatusOr<MoveReport>> Follower::Poll(absl::Time now,
                                                       const std::stop_token& stop) {
  std::vector<absl::StatusOr<MoveReport>> outcomes;
  if (now < listing_.due) return outcomes;
  const absl::StatusOr<std::vector<Candidate>> candidates = ListCandidates();
  if (!candidates.ok()) {
    outcomes.emplace_back(
        listing_.PutOff(WithContext(candidates.status(), "cannot look for checkpoints"), now));
    return outcomes;
  }
  listing_ = {};
  std::erase_if(failed_, [&](const auto& failure) {
    return std::ranges::find(*candidates, failure.first) == candidates->end();
  });

  const std::optional<Bookmark> served = model_.Current();
  for (const Candidate& candidate : *candidates) {
    const bool is_newest = candidate == candidates->front();
    if (!is_newest && served && candidate.version <= served->id.version) break;
    Retry& retry = failed_[candidate];
    if (now < retry.due) continue;
    const absl::StatusOr<MoveReport> moved = model_.MoveTo(candidate.version, stop);
    if (moved.ok()) outcomes.push_back(moved);
    if (moved.ok() || stop.stop_requested()) break;
    const std::string context = absl::StrCat("cannot load version ", candidate.version);
    outcomes.emplace_back(retry.PutOff(WithContext(moved.status(), context), now));
  }
  return outcomes;
}

}  // namespace tensorkeep::serving
