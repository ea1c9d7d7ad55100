#pragma once

#include <absl/time/time.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <mutex>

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

    // Before and after reading each message.
    absl::Status AwaitRoom(const base::Deadline& deadline);
    void Add(size_t bytes);

   private:
    PushQueue& queue_;
    size_t bytes_ = 0;
  };

  // Before any push.
  void set_max_bytes(size_t bytes) { max_bytes_ = bytes; }

  // For a fence: it holds up the pushes that fill the queue, and may wait for one behind them.
  void LiftUntil(absl::Time end);

 private:
  size_t max_bytes_ = SIZE_MAX;
  std::mutex mutex_;
  absl::Time lifted_until_ = absl::InfinitePast();
  std::condition_variable changed_;
  size_t bytes_ = 0;
  const Place* exempt_ = nullptr;
  // A sender that stalls must not hold up the rest, so it loses the exemption then.
  absl::Time exempt_until_ = absl::InfinitePast();
};

}  // namespace tensorkeep::ps
