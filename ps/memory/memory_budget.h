#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Keeps a shard's process within a size. From 80% of it the shard is short, and clients refuse new
// pushes. The rest is for those in flight, for reads and for a save. Thread-safe.
class MemoryBudget {
 public:
  using Gauge = std::function<uint64_t()>;

  // Before any other call. Until then nothing is refused.
  void Impose(uint64_t bytes, Gauge used);

  uint64_t bytes() const { return bytes_; }  // 0: none.

  // The shares of a save's copies, of queued pushes and of replies.
  size_t max_copy_bytes() const;
  size_t max_queued_bytes() const;
  size_t max_reply_bytes() const { return max_queued_bytes(); }

  // While the shard saves, the copies do not make it short.
  void set_saving(bool saving) { saving_ = saving; }

  // Reads the gauge: now, or once so many bytes may have been taken as to matter.
  void Measure();
  void NoteGrowth(size_t bytes);

  // As of the last reading.
  bool is_short() const;

  // Reads the gauge, and refuses if the shard is short.
  absl::Status CheckNotShort();

  // The last resort, for pushes that come all the same: refuses to go past 95%.
  absl::Status CheckFits(size_t growth);

 private:
  absl::Status Exhausted(size_t growth) const;

  uint64_t bytes_ = 0;
  Gauge gauge_;
  std::atomic<bool> saving_ = false;
  std::atomic<uint64_t> used_ = 0;
  std::atomic<uint64_t> unmeasured_ = 0;
};

}  // namespace tensorkeep::ps
