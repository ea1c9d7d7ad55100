#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "checkpoint/store/manifest.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

struct CatalogEntry {
  // Empty if it is lost or corrupt. It has the files, but none of what describes the model.
  std::optional<Manifest> manifest;
  bool lost = false;
  std::vector<std::string> tags;  // Sorted.
  std::optional<bool> damaged;    // Empty until pruning has looked.
};

// A directory's permanent versions.
using VersionCatalog = std::map<Version, CatalogEntry>;

// Does not look at the shards' files.
absl::StatusOr<VersionCatalog> ReadCatalog(const CheckpointStore& store);

// The versions that have the tag, ascending.
std::vector<Version> TagHolders(const VersionCatalog& catalog, std::string_view tag);

// A catalog that reads each version once, so that a checkpoint costs the same however many are
// kept. It takes the store's notes of changed tags, so only the holder of the job lock may have
// one, and one at a time. Not thread-safe.
class CatalogCache {
 public:
  explicit CatalogCache(CheckpointStore store) : store_(std::move(store)) {}

  const CheckpointStore& store() const { return store_; }
  // As of the last Refresh(), which puts back an entry that was erased while its version exists.
  // Erase the entry of a version that has been replaced.
  VersionCatalog& catalog() { return catalog_; }

  absl::Status Refresh();
  // Reads one version again, without listing the others.
  absl::Status Reload(Version version);

 private:
  const CheckpointStore store_;
  VersionCatalog catalog_;
};

}  // namespace tensorkeep::checkpoint
