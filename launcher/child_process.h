#pragma once

#include <absl/time/time.h>
#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "tensorkeep/status.h"

namespace tensorkeep::launcher {

// A process that outlives neither this object nor its parent process, even if the parent gets
// SIGKILL. It leads its own process group, so a terminal's Ctrl-C reaches only the parent, and it
// inherits no descriptors, blocked signals or ignored signals. Thread-safe.
class ChildProcess {
 public:
  struct Command {
    std::filesystem::path program;  // Looked up in the child's PATH if it has no '/'.
    std::vector<std::string> arguments;
    std::filesystem::path output;                    // Standard output is appended to this file.
    std::filesystem::path errors;                    // For standard error. It may be the same file.
    std::map<std::string, std::string> environment;  // On top of this process's.
    // Whether the processes that it starts in its group must die with this one too, even by
    // SIGKILL. That takes a guard in the group: a /bin/sh, which is a child of this process.
    bool guarded = false;
  };

  // Gets the exit code, or else the signal that killed the process. The other is 0.
  using ExitHandler = std::function<void(int code, int signal)>;

  // After a success, `on_exit` is called once, from another thread.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(const Command& command,
                                                             ExitHandler on_exit);

  // Kills the process group, and waits for `on_exit` to return.
  ~ChildProcess();

  pid_t pid() const { return pid_; }

  // Signals the process group, unless the process has ended.
  void Signal(int signal);

  // False if the process still runs at the deadline.
  bool AwaitExit(absl::Time deadline);

  // Whether `on_exit` has returned, so that destruction would not wait for it.
  bool finished() const { return finished_; }

 private:
  ChildProcess() = default;
  void Run(const Command& command, std::promise<absl::Status> started, const ExitHandler& on_exit);

  pid_t pid_ = 0;  // Constant once Start has returned.
  std::atomic<bool> finished_ = false;

  base::Mutex mutex_;
  base::CondVar ended_;
  // While true the process is not reaped, so `pid_` is still its own.
  bool running_ ABSL_GUARDED_BY(mutex_) = false;

  // Linux sends the parent-death signal when the *thread* that forked ends. So each child is forked
  // by a thread of its own, which then waits for it.
  std::jthread parent_;
};

}  // namespace tensorkeep::launcher
