#include "checkpoint/log/bases.h"

#include <algorithm>

#include "checkpoint/log/format.h"

namespace tensorkeep::checkpoint {

absl::Status ForEachBase(const CheckpointStore& store, IncarnationId incarnation,
                         absl::FunctionRef<bool(const Manifest&)> visit,
                         absl::FunctionRef<void(Version, const absl::Status&)> on_damage) {
  if (incarnation == 0) return absl::OkStatus();
  TK_ASSIGN_OR_RETURN(std::vector<Version> versions, store.Folders());
  std::ranges::reverse(versions);
  for (const Version version : versions) {
    // A master may remove it meanwhile. The manifest goes before the markers, so it is read last.
    const absl::StatusOr<CheckpointInfo> markers = store.ReadMarkers(version);
    if (absl::IsNotFound(markers.status())) continue;
    TK_RETURN_IF_ERROR(markers.status());
    if (markers->temporary) continue;
    const absl::StatusOr<Manifest> manifest = store.ReadManifest(version);
    if (absl::IsNotFound(manifest.status())) continue;
    if (absl::IsDataLoss(manifest.status())) {
      on_damage(version, manifest.status());
      continue;
    }
    TK_RETURN_IF_ERROR(manifest.status());
    if (manifest->incarnation == incarnation && !visit(*manifest)) break;
  }
  return absl::OkStatus();
}

uint64_t SegmentAfter(const Manifest& base, int32_t shard) {
  if (shard >= std::ssize(base.shards)) return kFirstSegment;
  return std::max(kFirstSegment, base.shards[shard].log_segment);
}

}  // namespace tensorkeep::checkpoint
