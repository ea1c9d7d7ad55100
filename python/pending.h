#pragma once

#include <absl/time/time.h>

#include <any>
#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <utility>

#include "python/bridge.h"
#include "rpc/interruption.h"

namespace tensorkeep::python {

// Waits for a result, as a call does. False if the thread has been asked to give up first.
template <class Future>
bool AwaitReady(const Future& future) {
  const auto period = absl::ToChronoMilliseconds(rpc::Interruption::kPeriod);
  while (future.wait_for(period) != std::future_status::ready) {
    if (rpc::Interruption::Requested()) return false;
  }
  return true;
}

// The result of a call that goes on without the GIL, while the script does.
template <class T>
class Pending {
 public:
  using Future = std::shared_future<absl::StatusOr<T>>;

  // For a call that goes on whether or not anyone waits for it.
  explicit Pending(Future result) : Pending(std::make_shared<State>(std::move(result))) {}

  // Runs `call` on a thread of its own, until `abandoned` says so or this is dropped. Neither may
  // touch a Python object. `lent` owns those whose memory the call uses.
  template <class Call>
  static Pending Start(Call call, std::function<bool()> abandoned = {}, std::any lent = {}) {
    // The thread owns the call, and not the future, so that what it holds goes when it has ended.
    std::packaged_task<absl::StatusOr<T>(Call&)> task([](Call& owned) { return owned(); });
    auto state = std::make_shared<State>(task.get_future().share(), std::move(lent));
    state->thread =
        std::jthread([task = std::move(task), call = std::move(call),
                      abandoned = std::move(abandoned)](const std::stop_token& dropped) mutable {
          const rpc::Interruption interruption(
              [&] { return dropped.stop_requested() || (abandoned && abandoned()); });
          task(call);
        });
    return Pending(std::move(state));
  }

  // Waits, and returns or raises as the call would have. It may be called again.
  T Result() const {
    return Blocking([result = state_.Get()->result]() -> absl::StatusOr<T> {
      return AwaitReady(result) ? result.get() : absl::CancelledError("the wait was interrupted");
    });
  }

 private:
  struct State {
    explicit State(Future outcome, std::any objects = {})
        : result(std::move(outcome)), lent(std::move(objects)) {}

    const Future result;
    const std::any lent;
    std::jthread thread;  // Ends before `lent` goes.
  };

  explicit Pending(std::shared_ptr<State> state) : state_(std::move(state), "call") {}

  ProcessLocal<State> state_;
};

}  // namespace tensorkeep::python
