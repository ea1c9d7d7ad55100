#pragma once

#include <atomic>
#include <optional>
#include <stop_token>
#include <thread>

namespace tensorkeep::host {

// Makes SIGINT and SIGTERM wait for AwaitEndSignal, in this thread and in those that it starts.
// Call it before any other thread exists.
void HoldEndSignals();
int AwaitEndSignal();

// Turns the first SIGINT or SIGTERM into a stop request. A second one ends the process at once.
// Create it before any other thread exists.
class Interruption {
 public:
  Interruption();
  ~Interruption();

  std::stop_token token() const { return source_.get_token(); }

  // Requested before token(), if the signal is SIGTERM.
  std::stop_token preemption() const { return preemption_.get_token(); }

  // Interrupts the job, as a first signal would.
  void Request() { source_.request_stop(); }

  // With a code, SIGTERM ends the process at once.
  void ExitOnSigterm(std::optional<int> code) { sigterm_code_ = code.value_or(0); }

 private:
  std::atomic<int> sigterm_code_ = 0;
  std::stop_source source_;
  std::stop_source preemption_;
  std::jthread listener_;
};

}  // namespace tensorkeep::host
