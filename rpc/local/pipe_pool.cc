#include "rpc/local/pipe_pool.h"

#include <absl/time/clock.h>

#include <utility>

#include "base/system.h"
#include "rpc/channel.h"
#include "rpc/local/handshake.h"

namespace tensorkeep::rpc {

PipePool::PipePool()
    : ask_from_(base::EnvironmentVariable(kNoSharedMemoryVariable).empty()
                    ? absl::InfinitePast()
                    : absl::InfiniteFuture()) {}

bool PipePool::awaits_invitation() const {
  const base::MutexLock lock(mutex_);
  return absl::Now() >= ask_from_;
}

void PipePool::Invite(std::optional<Invitation> invitation) {
  const base::MutexLock lock(mutex_);
  ask_from_ = absl::InfiniteFuture();
  invitation_ = invitation;
}

void PipePool::Pause() {
  const base::MutexLock lock(mutex_);
  PauseLocked();
}

void PipePool::PauseLocked() {
  ask_from_ = absl::Now() + absl::Seconds(1);
  invitation_.reset();
  idle_.clear();
}

std::unique_ptr<SharedPipe> PipePool::Take() {
  const base::MutexLock lock(mutex_);
  if (!idle_.empty()) {
    std::unique_ptr<SharedPipe> pipe = std::move(idle_.back());
    idle_.pop_back();
    return pipe;
  }
  if (!invitation_) return nullptr;
  // Whatever is in the way, gRPC either works or reports it.
  std::unique_ptr<SharedPipe> pipe = ConnectPipe(*invitation_).value_or(nullptr);
  if (!pipe) PauseLocked();
  return pipe;
}

void PipePool::GiveBack(std::unique_ptr<SharedPipe> pipe) {
  constexpr size_t kMostIdlePipes = 16;
  const base::MutexLock lock(mutex_);
  if (idle_.size() < kMostIdlePipes) idle_.push_back(std::move(pipe));
}

}  // namespace tensorkeep::rpc
