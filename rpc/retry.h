#pragma once

#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <algorithm>
#include <stop_token>

#include "rpc/interruption.h"
#include "rpc/unary.h"
#include "tensorkeep/status.h"

namespace tensorkeep::rpc {

// A server that is down or stopping may be back.
inline bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status);
}

// Growing pauses between the attempts at one call.
class Backoff {
 public:
  Backoff(absl::Time deadline, std::stop_token stop)
      : deadline_(deadline), stop_(std::move(stop)) {}

  // False, at once, after a request to stop, or if no time would be left for another attempt.
  bool Pause() {
    if (stop_.stop_requested() || Interruption::Requested()) return false;
    if (absl::Now() + (2 * pause_) >= deadline_) return false;
    absl::SleepFor(pause_);
    pause_ = std::min(2 * pause_, absl::Milliseconds(200));
    return true;
  }

 private:
  absl::Time deadline_;
  std::stop_token stop_;
  absl::Duration pause_ = absl::Milliseconds(5);
};

// A small call to the master, repeated while it is unavailable. It must be safe to repeat.
template <class Reply, class Request>
absl::StatusOr<Reply> CallWithRetries(const std::shared_ptr<Channel>& channel, const char* method,
                                      const Request& request, absl::Time deadline,
                                      const std::stop_token& stop) {
  for (Backoff backoff(deadline, stop);;) {
    absl::StatusOr<Reply> reply = CallUnary<Reply>(channel, method, request, deadline, stop);
    if (!IsTransient(reply.status()) || !backoff.Pause()) return reply;
  }
}

}  // namespace tensorkeep::rpc
