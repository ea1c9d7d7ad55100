#pragma once

#include <absl/time/time.h>

#include <functional>

namespace tensorkeep::rpc {

// While this lives, the calls of the thread that made it ask `poll` now and then whether to give
// up. Once it has said so, they end with CANCELLED. Unlike a stop token it needs no second thread,
// and leaves later calls alone. It suits an interpreter that handles signals on one thread.
class Interruption {
 public:
  // A call that is quicker than this never polls.
  static constexpr absl::Duration kPeriod = absl::Milliseconds(50);

  explicit Interruption(std::function<bool()> poll);
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;
  ~Interruption();

  // Whether this thread should give up. Polls if that is due.
  static bool Requested();

  // When this thread should next call Requested(). Never, if the answer cannot change.
  static absl::Time NextPoll();

 private:
  static Interruption*& Innermost();

  const std::function<bool()> poll_;
  Interruption* const outer_;
  absl::Time next_poll_;
  bool requested_ = false;
};

}  // namespace tensorkeep::rpc
