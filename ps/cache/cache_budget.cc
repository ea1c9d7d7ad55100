#include "ps/cache/cache_budget.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/parallel.h"
#include "ps/cache/row_cache.h"
#include "ps/memory/process_memory.h"

namespace tensorkeep::ps {
namespace {

// Clients' pushes are refused from 80%, and a save's copies take up to 10%.
constexpr int64_t kTargetPercent = 70;
constexpr absl::Duration kReadingPeriod = absl::Milliseconds(10);
// The allocator keeps what a burst has freed, such as a save's buffers, at the cache's expense.
constexpr absl::Duration kReleasePeriod = absl::Seconds(2);
// Of so many rows, the one that is worth least is a victim.
constexpr int64_t kRowsPerVictim = 8;
// All counts are halved whenever the cache has turned over so often, so that old fame fades.
constexpr size_t kTurnoversPerHalving = 8;

constexpr int64_t kMostWorth = 1023;

// A row's pushes for each byte, since a narrow row costs as much to read as a wide one. The first
// push does not count, as most rows that have had one get no other.
class Worth {
 public:
  Worth(const RowCache& cache, int64_t widest_row_bytes)
      : cache_(cache), per_use_(widest_row_bytes / cache.row_bytes()) {}

  int64_t operator()(const RowIndex::Entry& entry) const {
    return std::clamp<int64_t>((cache_.UsesOf(entry.row) - 1) * per_use_, 0, kMostWorth);
  }

 private:
  const RowCache& cache_;
  const int64_t per_use_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CacheBudget>> CacheBudget::Open(Options options) {
  TK_ASSIGN_OR_RETURN(std::unique_ptr<spill::Disk> disk, spill::Disk::Open(options.disk));
  return std::make_unique<CacheBudget>(std::move(options), std::move(disk));
}

CacheBudget::CacheBudget(Options options, std::unique_ptr<spill::Disk> disk)
    : options_(std::move(options)), disk_(std::move(disk)) {
  Measure();
}

void CacheBudget::Account(int64_t cached, int64_t free) {
  cached_ += cached;
  free_ += free;
}

void CacheBudget::CountLookups(uint64_t lookups, uint64_t misses) {
  lookups_ += lookups;
  misses_ += misses;
}

ShardStats::Spill CacheBudget::Stats() const {
  const spill::Disk::Stats disk = disk_->stats();
  const uint64_t misses = misses_;  // First, so that they are never more than the lookups.
  return {lookups_, misses, disk.bytes, disk.reads, absl::ToDoubleSeconds(disk.read_time)};
}

void CacheBudget::Measure() {
  if (options_.fixed_limit > 0) {
    limit_ = static_cast<int64_t>(options_.fixed_limit);
    return;
  }
  const int64_t target = static_cast<int64_t>(options_.disk.memory_budget) / 100 * kTargetPercent;
  const int64_t others = static_cast<int64_t>(options_.used()) - cached_ - free_;
  limit_ = std::max<int64_t>(target - others, 0);
}

bool CacheBudget::HasRoomToLoad(uint64_t bytes) {
  if (has_spilled_) return false;
  loaded_unmeasured_ += bytes;
  if (loaded_unmeasured_ > options_.disk.memory_budget / 256) {
    loaded_unmeasured_ = 0;
    Measure();
  }
  return IsUnderLimit(bytes);
}

bool CacheBudget::IsExceeded(bool while_saving) {
  const absl::Time now = absl::Now();
  if (!while_saving && now >= next_reading_) {
    if (has_spilled_ && now >= next_release_) {
      ReleaseFreeMemory();
      next_release_ = now + kReleasePeriod;
    }
    Measure();
    next_reading_ = now + kReadingPeriod;
  }
  return !IsUnderLimit();
}

bool CacheBudget::Shrink(std::span<RowCache* const> caches) {
  while (!caches.empty() && !IsUnderLimit()) {
    const size_t evicted = EvictSome(caches);
    if (evicted == 0) break;
    evicted_since_halving_ += evicted;
  }
  size_t rows = 0;
  for (const RowCache* cache : caches) rows += cache->cached_rows();
  if (rows > 0 && evicted_since_halving_ >= kTurnoversPerHalving * rows) {
    evicted_since_halving_ = 0;
    ++halvings_;
    for (RowCache* cache : caches) cache->HalveUses();
  }
  return std::cmp_greater(free_.load(), options_.disk.memory_budget / 32);
}

size_t CacheBudget::EvictSome(std::span<RowCache* const> caches) {
  // The candidates and the victims' copies take memory too.
  int64_t excess =
      std::min(cached_ - limit_, static_cast<int64_t>(options_.disk.memory_budget / 256));
  std::vector<std::vector<RowIndex::Entry>> candidates(caches.size());
  int64_t bytes = 0;
  for (int32_t seen = 0; seen < kPartitionCount && bytes < kRowsPerVictim * excess; ++seen) {
    bytes = 0;
    for (size_t i = 0; i < caches.size(); ++i) {
      caches[i]->index().AppendSlice(hand_, candidates[i]);
      bytes += std::ssize(candidates[i]) * caches[i]->row_bytes();
    }
    hand_ = (hand_ + 1) % kPartitionCount;
  }

  // All below one worth go, and of those at it as many as it takes.
  const int64_t widest = std::ranges::max(caches, {}, &RowCache::row_bytes)->row_bytes();
  std::array<int64_t, kMostWorth + 1> bytes_by_worth = {};
  for (size_t i = 0; i < caches.size(); ++i) {
    const Worth worth(*caches[i], widest);
    const int64_t row_bytes = caches[i]->row_bytes();
    for (const RowIndex::Entry& entry : candidates[i]) bytes_by_worth[worth(entry)] += row_bytes;
  }
  int64_t bar = 0;
  for (; bar < kMostWorth && bytes_by_worth[bar] < excess; ++bar) excess -= bytes_by_worth[bar];
  size_t count = 0;
  int64_t owed = 0;  // Spreads them over the partitions and the tables.
  for (size_t i = 0; i < caches.size(); ++i) {
    const Worth worth(*caches[i], widest);
    std::erase_if(candidates[i], [&](const RowIndex::Entry& entry) {
      if (worth(entry) != bar) return worth(entry) > bar;
      owed += excess;
      if (owed <= 0) return true;
      owed -= bytes_by_worth[bar];
      return false;
    });
    count += candidates[i].size();
  }
  base::ForEachTensor(caches.size(), count * widest,
                      [&](size_t i) { caches[i]->Evict(candidates[i]); });
  return count;
}

}  // namespace tensorkeep::ps
