#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "rpc/local/invitation.h"
#include "rpc/local/pipe.h"

namespace tensorkeep::rpc {

// A client's pipes to one server. Each call that is under way has its own. Thread-safe.
class PipePool {
 public:
  PipePool();

  // Whether the server has yet to say if it invites this client.
  bool awaits_invitation() const;
  // Takes the server's answer. Without an invitation the pool makes no pipes.
  void Invite(std::optional<Invitation> invitation);
  // For when the server has hung up on a pipe. The pool asks for a new invitation in a while.
  void Pause();

  // Null if the call has to go through gRPC.
  std::unique_ptr<SharedPipe> Take();
  // For a pipe whose call has ended in good order.
  void GiveBack(std::unique_ptr<SharedPipe> pipe);

 private:
  void PauseLocked() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable base::Mutex mutex_;
  absl::Time ask_from_ ABSL_GUARDED_BY(mutex_);
  std::optional<Invitation> invitation_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<SharedPipe>> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::rpc
