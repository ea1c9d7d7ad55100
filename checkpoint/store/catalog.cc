#include "checkpoint/store/catalog.h"

#include <algorithm>

#include "checkpoint/store/tags.h"

namespace tensorkeep::checkpoint {
namespace {

Manifest WithoutModel(Manifest manifest) {
  return {.version = manifest.version,
          .created = manifest.created,
          .shards = std::move(manifest.shards),
          .keep = manifest.keep,
          .incarnation = manifest.incarnation,
          .job_id = manifest.job_id};
}

// NOT_FOUND unless the version is permanent.
absl::StatusOr<CatalogEntry> ReadEntry(const CheckpointStore& store, Version version) {
  CatalogEntry entry;
  TK_ASSIGN_OR_RETURN(const bool committed, Exists(store.fs(), store.ManifestPath(version)));
  if (!committed) {
    TK_ASSIGN_OR_RETURN(entry.lost, store.IsLost(version));
    if (!entry.lost) return absl::NotFoundError("it is not committed");
  }
  TK_ASSIGN_OR_RETURN(CheckpointInfo markers, store.ReadMarkers(version));
  if (markers.temporary) return absl::NotFoundError("it is temporary");
  entry.tags = std::move(markers.tags);
  if (entry.lost) return entry;
  absl::StatusOr<Manifest> manifest = store.ReadManifest(version);
  if (absl::IsDataLoss(manifest.status())) return entry;
  TK_RETURN_IF_ERROR(manifest.status());
  entry.manifest = WithoutModel(*std::move(manifest));
  return entry;
}

absl::Status AddEntry(const CheckpointStore& store, Version version, VersionCatalog& catalog) {
  absl::StatusOr<CatalogEntry> entry = ReadEntry(store, version);
  if (absl::IsNotFound(entry.status())) return absl::OkStatus();
  TK_ASSIGN_OR_RETURN(CatalogEntry found, std::move(entry));
  catalog[version] = std::move(found);
  return absl::OkStatus();
}

// Drops the versions that have gone, and reads those that are new.
absl::Status UpdateCatalog(const CheckpointStore& store, VersionCatalog& catalog) {
  TK_ASSIGN_OR_RETURN(const std::vector<Version> folders, store.Folders());
  std::erase_if(catalog, [&](const auto& entry) {
    return !std::ranges::binary_search(folders, entry.first);
  });
  for (const Version version : folders) {
    if (!catalog.contains(version)) TK_RETURN_IF_ERROR(AddEntry(store, version, catalog));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<VersionCatalog> ReadCatalog(const CheckpointStore& store) {
  VersionCatalog catalog;
  TK_RETURN_IF_ERROR(UpdateCatalog(store, catalog));
  return catalog;
}

std::vector<Version> TagHolders(const VersionCatalog& catalog, std::string_view tag) {
  std::vector<Version> holders;
  for (const auto& [version, entry] : catalog) {
    if (std::ranges::count(entry.tags, tag) > 0) holders.push_back(version);
  }
  return holders;
}

absl::Status CatalogCache::Refresh() {
  TK_RETURN_IF_ERROR(
      Tags(store_).TakeRetagged([this](Version version) { catalog_.erase(version); }));
  return UpdateCatalog(store_, catalog_);
}

absl::Status CatalogCache::Reload(Version version) {
  catalog_.erase(version);
  return AddEntry(store_, version, catalog_);
}

}  // namespace tensorkeep::checkpoint
