#include "master/runtime/discarded_checkpoints.h"

#include <iterator>

namespace tensorkeep::master {

void DiscardedCheckpoints::Add(Version version) {
  const base::MutexLock lock(mutex_);
  versions_.insert(version);
}

bool DiscardedCheckpoints::Reclaim(Version version) {
  const base::MutexLock lock(mutex_);
  return versions_.erase(version) > 0;
}

absl::Status DiscardedCheckpoints::RemoveUnread() {
  const base::MutexLock lock(mutex_);
  for (auto version = versions_.begin(); version != versions_.end();) {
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

absl::Status DiscardedCheckpoints::WithRemovalsHeld(absl::FunctionRef<absl::Status()> change) {
  const base::MutexLock lock(mutex_);
  return change();
}

}  // namespace tensorkeep::master
