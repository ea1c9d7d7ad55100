#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "ps/shard_stats.h"
#include "spill/disk.h"

namespace tensorkeep::ps {

class RowCache;

// How much of their rows a shard's tables may keep in memory, and which go to the disk that they
// share. The limit is whatever the rest of the process leaves of the budget, so it is measured.
class CacheBudget {
 public:
  struct Options {
    spill::Disk::Options disk;
    std::function<uint64_t()> used;  // How much of the budget the process has spent.
    uint64_t fixed_limit = 0;        // In bytes, in the place of a measured one. For tests.
  };

  static absl::StatusOr<std::unique_ptr<CacheBudget>> Open(Options options);
  CacheBudget(Options options, std::unique_ptr<spill::Disk> disk);  // Use Open.

  // These are thread-safe.
  spill::Disk& disk() const { return *disk_; }
  bool IsUnderLimit(uint64_t more = 0) const {
    return cached_ + static_cast<int64_t>(more) <= limit_;
  }
  // Whether rows from a checkpoint are to be cached. Once any are not, none are.
  bool HasRoomToLoad(uint64_t bytes);
  // Sets the limit by what the process uses now.
  void Measure();
  bool has_spilled() const { return has_spilled_; }
  uint16_t halvings() const { return halvings_; }
  // The changes in the bytes of cached rows, and in those of their free places.
  void Account(int64_t cached, int64_t free);
  void NoteSpilled() { has_spilled_ = true; }
  void CountLookups(uint64_t lookups, uint64_t misses);
  ShardStats::Spill Stats() const;

  // The rest need the update order.

  // Whether Shrink has anything to do. A save's copies are not held against the cache, so no
  // reading is taken `while_saving`.
  bool IsExceeded(bool while_saving);
  // Sends these caches' rows to disk by their worth, until all are under the limit or these are
  // empty. Returns whether their tables should give their free places back. Needs their lock.
  bool Shrink(std::span<RowCache* const> caches);

 private:
  // Returns how many rows it has sent.
  size_t EvictSome(std::span<RowCache* const> caches);

  const Options options_;
  const std::unique_ptr<spill::Disk> disk_;
  std::atomic<int64_t> cached_ = 0;
  std::atomic<int64_t> free_ = 0;
  std::atomic<int64_t> limit_ = 0;
  std::atomic<uint64_t> loaded_unmeasured_ = 0;
  std::atomic<bool> has_spilled_ = false;
  std::atomic<uint16_t> halvings_ = 0;
  std::atomic<uint64_t> lookups_ = 0;
  std::atomic<uint64_t> misses_ = 0;

  absl::Time next_reading_ = absl::InfinitePast();
  absl::Time next_release_ = absl::InfinitePast();
  int32_t hand_ = 0;  // The partition at which the next search for victims starts.
  size_t evicted_since_halving_ = 0;
};

}  // namespace tensorkeep::ps
