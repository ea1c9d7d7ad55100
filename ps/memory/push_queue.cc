#include "ps/memory/push_queue.h"

namespace tensorkeep::ps {

PushQueue::Place::~Place() {
  const base::MutexLock lock(queue_.mutex_);
  queue_.bytes_ -= bytes_;
  if (queue_.exempt_ == this) queue_.exempt_ = nullptr;
  queue_.changed_.NotifyAll();
}

absl::Status PushQueue::Place::AwaitRoom(const base::Deadline& deadline) {
  constexpr absl::Duration kStall = absl::Seconds(2);
  const base::MutexLock lock(queue_.mutex_);
  const auto has_room = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(queue_.mutex_) {
    return queue_.bytes_ < queue_.max_bytes_ || absl::Now() < queue_.lifted_until_;
  };
  const auto may_read = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(queue_.mutex_) {
    return has_room() || queue_.exempt_ == nullptr || queue_.exempt_ == this ||
           absl::Now() >= queue_.exempt_until_;
  };
  if (!may_read() && !queue_.changed_.Wait(queue_.mutex_, deadline, may_read)) {
    return absl::DeadlineExceededError(
        absl::StrCat("the shard is behind, with ", queue_.bytes_ >> 20,
                     " MiB of pushes queued; allow a longer timeout, or use more shards"));
  }
  if (queue_.exempt_ == this || !has_room()) {
    queue_.exempt_ = this;
    queue_.exempt_until_ = absl::Now() + kStall;
  }
  return absl::OkStatus();
}

void PushQueue::Place::Add(size_t bytes) {
  const base::MutexLock lock(queue_.mutex_);
  bytes_ += bytes;
  queue_.bytes_ += bytes;
  if (queue_.exempt_ == this) queue_.exempt_until_ = absl::InfiniteFuture();
}

void PushQueue::LiftUntil(absl::Time end) {
  const base::MutexLock lock(mutex_);
  lifted_until_ = end;
  changed_.NotifyAll();
}

}  // namespace tensorkeep::ps
