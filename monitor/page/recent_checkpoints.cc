#include "monitor/page/recent_checkpoints.h"

#include <absl/time/clock.h>

#include <algorithm>

namespace tensorkeep::monitor {
namespace {

constexpr absl::Duration kLeastListPause = absl::Milliseconds(500);
constexpr int kPauseToReadingRatio = 50;

}  // namespace

RecentCheckpoints::List RecentCheckpoints::Get() {
  const absl::Time start = absl::Now();
  {
    const base::MutexLock lock(mutex_);
    if (reading_ || start < due_) return list_;
    reading_ = true;
    due_ = absl::InfiniteFuture();
  }
  List list = Read();
  const base::MutexLock lock(mutex_);
  const absl::Duration pause =
      std::max(kLeastListPause, (absl::Now() - start) * kPauseToReadingRatio);
  due_ = std::min(due_, start + pause);  // It may have expired meanwhile.
  reading_ = false;
  list_ = list;
  return list;
}

void RecentCheckpoints::Expire() {
  const base::MutexLock lock(mutex_);
  due_ = absl::InfinitePast();
}

RecentCheckpoints::List RecentCheckpoints::Read() const {
  List list;
  // A directory that cannot be read fails the job's own checkpoints, which shows in its events.
  std::vector<Version> versions = store_.Folders().value_or(std::vector<Version>());
  std::ranges::reverse(versions);
  for (const Version version : versions) {
    const absl::StatusOr<checkpoint::Manifest> manifest = store_.ReadManifest(version);
    if (absl::IsNotFound(manifest.status())) continue;  // It is being saved, or removed.
    const absl::StatusOr<checkpoint::CheckpointInfo> markers = store_.ReadMarkers(version);
    if (!markers.ok() || markers->temporary) continue;
    list.has_more = list.items.size() == kMost;
    if (list.has_more) break;
    Item item = {version, markers->tags};
    if (manifest.ok()) {
      item.created = manifest->created;
      item.bytes = manifest->size();
    }
    list.items.push_back(std::move(item));
  }
  return list;
}

}  // namespace tensorkeep::monitor
