#include "host/node/signals.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

#include "host/console.h"

namespace tensorkeep::host {
namespace {

sigset_t EndSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // A blocked signal arrives even if it is ignored, as SIGHUP is under nohup.
  struct sigaction on_hangup = {};
  sigaction(SIGHUP, nullptr, &on_hangup);
  if (on_hangup.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  return signals;
}

}  // namespace

void HoldEndSignals() {
  const sigset_t signals = EndSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

int AwaitEndSignal() {
  const sigset_t signals = EndSignals();
  int signal = 0;
  sigwait(&signals, &signal);
  return signal;
}

Interruption::Interruption() {
  HoldEndSignals();
  listener_ = std::jthread([this](const std::stop_token& closing) {
    const int signal = AwaitEndSignal();
    if (closing.stop_requested()) return;
    if (const int code = sigterm_code_; signal == SIGTERM && code != 0) std::_Exit(code);
    if (signal == SIGTERM) preemption_.request_stop();
    source_.request_stop();
    AwaitEndSignal();
    if (!closing.stop_requested()) std::_Exit(static_cast<int>(ExitCode::kFailed));
  });
}

Interruption::~Interruption() {
  listener_.request_stop();
  pthread_kill(listener_.native_handle(), SIGINT);
}

}  // namespace tensorkeep::host
