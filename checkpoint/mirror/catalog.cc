#include "checkpoint/mirror/catalog.h"

#include <algorithm>
#include <ranges>

namespace tensorkeep::checkpoint {
namespace {

// Ascending.
std::vector<const Manifest*> ManifestsOf(const VersionCatalog& catalog) {
  std::vector<const Manifest*> manifests;
  for (const auto& [version, entry] : catalog) {
    if (entry.manifest) manifests.push_back(&*entry.manifest);
  }
  return manifests;
}

uint64_t JobIdOf(const VersionCatalog& catalog) {
  uint64_t id = 0;
  for (const Manifest* manifest : ManifestsOf(catalog)) {
    if (manifest->job_id != 0) id = manifest->job_id;
  }
  return id;
}

// Incarnations have no order, so between two of them only the clock can tell.
bool WasSavedAfter(const Manifest& a, const Manifest& b) {
  const bool one_history = a.incarnation != 0 && a.incarnation == b.incarnation;
  return one_history ? a.version > b.version : a.created > b.created;
}

}  // namespace

const Manifest* NewestManifest(const VersionCatalog& catalog) {
  for (const auto& [version, entry] : std::views::reverse(catalog)) {
    if (entry.manifest) return &*entry.manifest;
  }
  return nullptr;
}

bool Holds(const VersionCatalog& catalog, const Manifest& manifest) {
  const auto found = catalog.find(manifest.version);
  if (found == catalog.end()) return false;
  const std::optional<Manifest>& held = found->second.manifest;
  return held && held->created == manifest.created && held->incarnation == manifest.incarnation &&
         held->job_id == manifest.job_id && held->shards == manifest.shards;
}

bool IsSameJob(const VersionCatalog& job, const VersionCatalog& mirror, uint64_t job_id) {
  const uint64_t our_id = job_id != 0 ? job_id : JobIdOf(job);
  const uint64_t their_id = JobIdOf(mirror);
  if (our_id != 0 && their_id != 0) return our_id == their_id;

  // A restored copy's first checkpoint has no id.
  const std::vector<const Manifest*> ours = ManifestsOf(job);
  const std::vector<const Manifest*> theirs = ManifestsOf(mirror);
  if (ours.empty() || theirs.empty()) return true;
  if (std::ranges::any_of(ours, [&](const Manifest* one) { return Holds(mirror, *one); })) {
    return true;
  }
  // It has been pruned, or saved again.
  return their_id == 0 && ours.front()->version >= theirs.back()->version;
}

bool IsStale(const VersionCatalog& job, const VersionCatalog& mirror, Version version) {
  const std::optional<Manifest>& mirrored = mirror.at(version).manifest;
  if (!mirrored || Holds(job, *mirrored)) return false;
  // What the mirror has after a checkpoint that both hold was added later, whatever the clock says.
  return std::any_of(job.begin(), job.upper_bound(version), [&](const auto& entry) {
    const std::optional<Manifest>& own = entry.second.manifest;
    return own && !WasSavedAfter(*mirrored, *own) && !Holds(mirror, *own);
  });
}

absl::Status DiscardIf(const CheckpointStore& store, VersionCatalog& catalog,
                       absl::FunctionRef<bool(Version)> unwanted) {
  std::vector<Version> versions;
  for (const auto& [version, entry] : catalog) {
    if (unwanted(version)) versions.push_back(version);
  }
  for (const Version version : versions) {
    TK_RETURN_IF_ERROR(store.Discard(version));
    catalog.erase(version);
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::checkpoint
