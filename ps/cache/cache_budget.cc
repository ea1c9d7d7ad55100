#include "ps/cache/cache_budget.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "ps/cache/row_cache.h"

namespace tensorkeep::ps {
namespace {

// Clients' pushes are refused from 80%, and a save's copies take up to 10%.
constexpr int64_t kTargetPercent = 70;
constexpr absl::Duration kReadingPeriod = absl::Milliseconds(10);
// A victim is the least used of so many rows.
constexpr int64_t kRowsPerVictim = 16;
// All counts are halved whenever the cache has turned over so often, so that old fame fades.
constexpr size_t kTurnoversPerHalving = 8;

struct Candidate {
  uint8_t uses;
  uint32_t cache;
  RowIndex::Entry entry;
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

bool CacheBudget::IsExceeded(bool while_saving) {
  if (!while_saving && absl::Now() >= next_reading_) {
    Measure();
    next_reading_ = absl::Now() + kReadingPeriod;
  }
  return !IsUnderLimit();
}

bool CacheBudget::Shrink(std::span<RowCache* const> caches) {
  while (!IsUnderLimit()) {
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
  std::vector<Candidate> candidates;
  int64_t bytes = 0;
  for (int32_t seen = 0; seen < kPartitionCount && bytes < kRowsPerVictim * excess; ++seen) {
    for (uint32_t i = 0; i < caches.size(); ++i) {
      for (const RowIndex::Entry& entry : caches[i]->CachedIn(hand_)) {
        candidates.push_back({caches[i]->UsesOf(entry.row), i, entry});
        bytes += caches[i]->row_bytes();
      }
    }
    hand_ = (hand_ + 1) % kPartitionCount;
  }

  // All below one count go, and of those at it as many as it takes.
  std::array<int64_t, UINT8_MAX + 1> bytes_by_uses = {};
  for (const Candidate& row : candidates) bytes_by_uses[row.uses] += caches[row.cache]->row_bytes();
  size_t bar = 0;
  for (; bar < UINT8_MAX && bytes_by_uses[bar] < excess; ++bar) excess -= bytes_by_uses[bar];
  std::vector<std::vector<RowIndex::Entry>> victims(caches.size());
  size_t count = 0;
  int64_t owed = 0;  // Spreads them over the partitions and the tables.
  for (const Candidate& row : candidates) {
    if (row.uses == bar) owed += excess;
    if (row.uses > bar || (row.uses == bar && owed <= 0)) continue;
    if (row.uses == bar) owed -= bytes_by_uses[bar];
    victims[row.cache].push_back(row.entry);
    ++count;
  }
  for (size_t i = 0; i < caches.size(); ++i) caches[i]->Evict(victims[i]);
  return count;
}

}  // namespace tensorkeep::ps
