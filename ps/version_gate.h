#pragma once

#include <condition_variable>
#include <mutex>
#include <shared_mutex>

#include "base/mutex.h"
#include "base/time.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::ps {

// A shard's version, and the lock that makes the weights match it: many readers, or one update.
// Thread-safe.
class VersionGate {
 public:
  // While one exists, the version and the weights stay as they are.
  struct Hold {
    std::shared_lock<base::SharedMutex> lock;
    Version version;
  };

  Version current() const;

  // Waits for `version` or a later one.
  absl::Status Await(Version version, const base::Deadline& deadline) const;
  absl::StatusOr<Hold> AwaitAndHold(Version version, const base::Deadline& deadline) const;

  Hold HoldCurrent() const;

  // Calls write() with all readers shut out, and moves `versions` on.
  template <class Write>
  void Advance(const Write& write, Version versions = 1) {
    {
      const std::lock_guard exclusive(weights_);
      write();
      const std::lock_guard lock(mutex_);
      version_ += versions;
    }
    changed_.notify_all();
  }

  // Ends all waits, present and future, with UNAVAILABLE.
  void Stop();

 private:
  mutable base::SharedMutex weights_;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Version version_ = 0;
  bool stopped_ = false;
};

}  // namespace tensorkeep::ps
