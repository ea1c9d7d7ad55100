#include "checkpoint/log/lock.h"

#include <absl/time/clock.h>

namespace tensorkeep::checkpoint {

absl::StatusOr<ShardLock> ShardLock::Take(const CheckpointStore& store, int32_t shard,
                                          absl::Duration timeout) {
  ShardLock lock(store.fs(), store.WorkDir(shard) / "lock");
  TK_RETURN_IF_ERROR(lock.Acquire(timeout));
  return lock;
}

absl::Status ShardLock::Renew() {
  const absl::StatusOr<FileInfo> named = fs_->Stat(path_);
  if (named.ok() && named->identity == held_->identity()) return absl::OkStatus();
  if (!absl::IsNotFound(named.status())) TK_RETURN_IF_ERROR(named.status());
  return Acquire(absl::ZeroDuration());
}

absl::Status ShardLock::Acquire(absl::Duration timeout) {
  for (const absl::Time deadline = absl::Now() + timeout;; absl::SleepFor(absl::Milliseconds(2))) {
    auto lock = fs_->TryLock(path_, FileSystem::LockMode::kExclusive);
    if (absl::IsNotFound(lock.status())) {
      TK_RETURN_IF_ERROR(MakeDirectories(*fs_, path_.parent_path()));
      TK_RETURN_IF_ERROR(fs_->Create(path_).status());
      lock = fs_->TryLock(path_, FileSystem::LockMode::kExclusive);
    }
    TK_RETURN_IF_ERROR(lock.status());
    if (*lock) {
      held_ = *std::move(lock);
      return absl::OkStatus();
    }
    if (absl::Now() >= deadline) {
      return absl::UnavailableError(absl::StrCat(
          path_.string(), " is held by another process of this shard; end that process"));
    }
  }
}

}  // namespace tensorkeep::checkpoint
