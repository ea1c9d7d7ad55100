#pragma once

#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>

namespace tensorkeep::base {

// When to give up a wait: at a time, or as soon as nobody wants the result.
struct Deadline {
  Deadline(absl::Time at, std::function<bool()> is_abandoned = {})  // Implicit from a time.
      : time(at), abandoned(std::move(is_abandoned)) {}

  absl::Time time;
  std::function<bool()> abandoned;  // May be empty.
};

// False, at once, after a request to stop.
inline bool PauseFor(absl::Duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any never;
  std::unique_lock lock(mutex);
  return !never.wait_for(lock, stop, absl::ToChronoMilliseconds(duration),
                         [&] { return stop.stop_requested(); });
}

// A thread that pauses for `period` and calls work(stop_token), over and over, until it is stopped.
template <class Work>
std::jthread Periodically(absl::Duration period, Work work) {
  return std::jthread([period, work = std::move(work)](const std::stop_token& stop) {
    while (PauseFor(period, stop)) work(stop);
  });
}

}  // namespace tensorkeep::base
