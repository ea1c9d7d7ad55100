#pragma once

#include <mutex>
#include <shared_mutex>

namespace tensorkeep {

// A shared mutex whose readers pass through a turnstile, so that a steady flow of them cannot
// starve a writer. The methods are named for the standard lock types.
class FairSharedMutex {
 public:
  void lock() {
    const std::lock_guard queue(turnstile_);
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

  void lock_shared() {
    const std::lock_guard queue(turnstile_);
    mutex_.lock_shared();
  }
  void unlock_shared() { mutex_.unlock_shared(); }

 private:
  std::mutex turnstile_;
  std::shared_mutex mutex_;
};

}  // namespace tensorkeep
