#pragma once

#include <absl/time/time.h>

#include <cstddef>
#include <cstdint>

#include "base/mutex.h"
#include "base/time.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Bounds the bytes of the pushes that a shard has received and not answered. At the bound it reads
// no further, so the transport holds their senders back. One push at a time may go past the bound,
// since pushes that are half read cannot end without reading on. Thread-safe.
class PushQueue {
 public:
  // One push, until it is answered.
  class Place {
   public:
    explicit Place(PushQueue& queue) : queue_(queue) {}
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    // Call AwaitRoom before reading each message, and Add after it.
    absl::Status AwaitRoom(const base::Deadline& deadline);
    void Add(size_t bytes);

   private:
    PushQueue& queue_;
    size_t bytes_ = 0;
  };

  // Call it before any push.
  void set_max_bytes(size_t bytes) { max_bytes_ = bytes; }

  // Suspends the bound. A fence holds up the pushes that fill the queue, and may wait for one
  // behind them.
  void LiftUntil(absl::Time end);

 private:
  size_t max_bytes_ = SIZE_MAX;
  base::Mutex mutex_;
  absl::Time lifted_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  base::CondVar changed_;
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  const Place* exempt_ ABSL_GUARDED_BY(mutex_) = nullptr;
  // A sender that stalls must not hold up the rest, so it loses the exemption then.
  absl::Time exempt_until_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace tensorkeep::ps
