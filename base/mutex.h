#pragma once

#include <absl/base/thread_annotations.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <shared_mutex>
#include <stop_token>

#include "base/time.h"

// The standard library's locks, annotated so that clang checks every ABSL_GUARDED_BY. They stand in
// for absl::Mutex, which ThreadSanitizer cannot see into when Abseil is a system library.
namespace tensorkeep::base {

class ABSL_LOCKABLE Mutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }
  bool try_lock() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return mutex_.try_lock(); }

  // Tells the analysis that the caller holds the mutex, as in a callback. It checks nothing.
  void AssumeHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  std::mutex mutex_;
};

// Readers pass through a turnstile, so that a steady flow of them cannot starve a writer.
class ABSL_LOCKABLE SharedMutex {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    const std::lock_guard queue(turnstile_);
    mutex_.lock();
  }
  void unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

  void lock_shared() ABSL_SHARED_LOCK_FUNCTION() {
    const std::lock_guard queue(turnstile_);
    mutex_.lock_shared();
  }
  void unlock_shared() ABSL_UNLOCK_FUNCTION() { mutex_.unlock_shared(); }

 private:
  std::mutex turnstile_;
  std::shared_mutex mutex_;
};

// Holds a mutex exclusively for a scope.
template <class Lockable>
class ABSL_SCOPED_LOCKABLE BasicLock {
 public:
  explicit BasicLock(Lockable& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : lock_(mutex) {}
  ~BasicLock() ABSL_UNLOCK_FUNCTION() = default;

 private:
  const std::lock_guard<Lockable> lock_;
};
using MutexLock = BasicLock<Mutex>;
using WriterLock = BasicLock<SharedMutex>;

// Holds a SharedMutex beside other readers for a scope.
class ABSL_SCOPED_LOCKABLE ReaderLock {
 public:
  explicit ReaderLock(SharedMutex& mutex) ABSL_SHARED_LOCK_FUNCTION(mutex) : lock_(mutex) {}
  ~ReaderLock() ABSL_UNLOCK_FUNCTION() = default;

 private:
  const std::shared_lock<SharedMutex> lock_;
};

// Holds a SharedMutex beside other readers, and can be moved. The analysis does not follow it.
using ReaderHold = std::shared_lock<SharedMutex>;

// Each wait releases the mutex while it sleeps, and calls `ready` with the mutex held. Declare a
// predicate that reads guarded members as `[&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {...}`.
class CondVar {
 public:
  void NotifyOne() { changed_.notify_one(); }
  void NotifyAll() { changed_.notify_all(); }

  template <class Ready>
  void Wait(Mutex& mutex, const Ready& ready) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    changed_.wait(mutex, ready);
  }

  // Returns ready(), which is false if the deadline came first, or a request to stop.
  template <class Ready>
  bool Wait(Mutex& mutex, const Deadline& deadline, const Ready& ready,
            const std::stop_token& stop = {}) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    constexpr absl::Duration kPoll = absl::Seconds(1);  // Abandonment sends no notice.
    while (!changed_.wait_until(
        mutex, stop, absl::ToChronoTime(std::min(deadline.time, absl::Now() + kPoll)), ready)) {
      if (stop.stop_requested() || absl::Now() >= deadline.time) return false;
      // Asking polls the network, which may run code that needs this very mutex.
      mutex.unlock();
      const bool abandoned = deadline.abandoned && deadline.abandoned();
      mutex.lock();
      if (abandoned) return false;
    }
    return true;
  }

 private:
  std::condition_variable_any changed_;
};

}  // namespace tensorkeep::base
