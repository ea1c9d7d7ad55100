#pragma once

#include <stop_token>

#include "checkpoint/mirror/history.h"
#include "checkpoint/store/catalog.h"
#include "checkpoint/store/scrub.h"
#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// What a master remembers of its mirror from one copy to the next.
struct MirrorState {
  explicit MirrorState(const CheckpointStore& mirror) : versions(mirror), history(mirror) {}

  // For when the mirror may have changed in any way.
  void Invalidate() {
    versions.catalog().clear();
    swept = false;
  }

  CatalogCache versions;
  MirrorHistory history;
  Scrubber scrubber;
  bool swept = false;  // It holds no folder or file that no version has.
};

// CheckpointMirror::Add(), once the two directories are known to be of one history, and both
// catalogs are fresh. Invalidate `mirror` after an error.
absl::Status UploadToMirror(const CheckpointStore& job, const VersionCatalog& own,
                            MirrorState& mirror, Version version, const std::stop_token& stop);

}  // namespace tensorkeep::checkpoint
