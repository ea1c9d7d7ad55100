#include "master/runtime/discarded_checkpoints.h"

#include <iterator>

namespace tensorkeep::master {

void DiscardedCheckpoints::Add(Version version) {
  const base::MutexLock lock(mutex_);
  versions_.insert(version);
}

void DiscardedCheckpoints::Spare(std::optional<Version> version) {
  const base::MutexLock lock(mutex_);
  spared_ = version;
}

absl::Status DiscardedCheckpoints::RemoveUnread() {
  const base::MutexLock lock(mutex_);
  for (auto version = versions_.begin(); version != versions_.end();) {
    if (*version == spared_) {
      ++version;
      continue;
    }
    const absl::StatusOr<checkpoint::CheckpointInfo> info = store_.Describe(*version);
    if (!absl::IsNotFound(info.status())) TK_RETURN_IF_ERROR(info.status());
    bool done = true;
    if (info.ok() && info->temporary) {
      TK_ASSIGN_OR_RETURN(done, store_.Remove(*version));
    }
    version = done ? versions_.erase(version) : std::next(version);
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::master
