#include "ps/table/row_index.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/parallel.h"
#include "core/floats.h"
#include "core/placement.h"

namespace tensorkeep::ps {
namespace {

constexpr uint32_t kBucketEntries = 5;

// How many lookups ahead buckets are prefetched: enough to keep the memory system busy.
constexpr size_t kAhead = 32;
constexpr size_t kGroupSize = 1024;

// A small partition doubles, and stays sparse. From this many buckets on, which is about a million
// rows on a shard, memory counts for more: it grows by an eighth, and is filled further.
constexpr size_t kLargePartition = 256;

// Partitions fill at the same pace. Different limits make them grow at different times.
size_t CapacityOf(int32_t partition, size_t bucket_count) {
  const double share = static_cast<double>(Mix(partition) % 1024) / 1024;
  const double load = bucket_count < kLargePartition ? 0.55 + (0.25 * share) : 0.8 + (0.09 * share);
  return static_cast<size_t>(static_cast<double>(bucket_count * kBucketEntries) * load);
}

}  // namespace

// All zeros is an empty bucket, and the places from `count` on are always zero.
struct alignas(64) RowIndex::Bucket {
  // Or kAbsent. It has no branches, which would be unpredictable, and few instructions, so that
  // many lookups' misses are in flight at once. An empty place matches id 0, but loses to a full
  // one.
  RowNumber RowOf(int64_t id) const {
    RowNumber found = 0;
    for (uint32_t i = kBucketEntries; i-- > 0;) {
      const RowNumber row = rows_plus_one[i];
      found = __builtin_expect_with_probability(ids[i] == id, 1, 0.5) ? row : found;
    }
    return found - 1;
  }

  Entry At(uint32_t position) const { return {ids[position], rows_plus_one[position] - 1}; }
  void Set(uint32_t position, Entry entry) {
    ids[position] = entry.id;
    rows_plus_one[position] = entry.row + 1;
  }

  std::array<int64_t, kBucketEntries> ids;
  std::array<RowNumber, kBucketEntries> rows_plus_one;
  uint32_t count : 3;
  // How many entries found this bucket full and lie further on. A search stops where none do, so
  // erasing needs no tombstones.
  uint32_t passed : 29;
};

RowIndex::RowIndex(BucketPool& pool)
    : pool_(pool),
      empty_bucket_(pool.Allocate(sizeof(Bucket))),
      views_(1, View{static_cast<Bucket*>(empty_bucket_.get()), 1}),
      partitions_(1) {
  static_assert(sizeof(Bucket) == 64);
}

void RowIndex::Split() {
  if (is_split()) return;
  const std::vector<Entry> entries = EntriesIn(0);
  views_.assign(kPartitionCount, View{static_cast<Bucket*>(empty_bucket_.get()), 1});
  partitions_ = std::vector<Partition>(kPartitionCount);
  table_mask_ = kPartitionCount - 1;
  PlaceAll(entries);
}

void RowIndex::SplitIfDue(size_t more_rows) {
  constexpr size_t kMostSharingRows = 256;
  if (size_ + more_rows > kMostSharingRows) Split();
}

PartitionSet RowIndex::UsedPartitions() const {
  PartitionSet used;
  if (is_split()) {
    for (int32_t number = 0; number < kPartitionCount; ++number) used[number] = SizeOf(number) > 0;
  } else {
    for (const Entry& entry : EntriesIn(0)) used.set(PartitionOfHash(HashId(entry.id)));
  }
  return used;
}

RowIndex::Bucket& RowIndex::HomeOf(uint64_t hash) const {
  const View view = views_[TableOf(hash)];
  return view.buckets[view.HomeOf(hash)];
}

void RowIndex::Find(std::span<const int64_t> ids, std::span<RowNumber> rows) const {
  // Between two steps the other tables have pushed the views out of the cache.
  if (ids.size() >= views_.size() / 4) PrefetchLines(views_.data(), views_.size() * sizeof(View));
  for (size_t begin = 0; begin < ids.size(); begin += kGroupSize) {
    const size_t count = std::min(kGroupSize, ids.size() - begin);
    FindGroup(ids.subspan(begin, count), rows.subspan(begin, count));
  }
}

// No loop here waits for one miss before it starts the next, or branches on what a bucket holds.
void RowIndex::FindGroup(std::span<const int64_t> ids, std::span<RowNumber> rows) const {
  std::array<const Bucket*, kGroupSize> buckets;
  std::array<uint16_t, kGroupSize> displaced;
  size_t count = 0;
  const auto look = [&](size_t at) {
    const Bucket& bucket = *buckets[at];
    rows[at] = bucket.RowOf(ids[at]);
    const size_t further =
        static_cast<size_t>(rows[at] == kAbsent) & static_cast<size_t>(bucket.passed != 0);
    __builtin_prefetch(&bucket + further);
    displaced[count] = static_cast<uint16_t>(at);
    count += further;
  };
  for (size_t i = 0; i < ids.size() + kAhead; ++i) {
    if (i < ids.size()) {
      buckets[i] = &HomeOf(HashId(ids[i]));
      __builtin_prefetch(buckets[i]);
    }
    if (i >= kAhead) look(i - kAhead);
  }
  // Each round takes all displaced ids one bucket further, for as long as they are many.
  constexpr int kMostRounds = 16;
  for (int round = 0; round < kMostRounds && count > 1; ++round) {
    for (const size_t at : std::span(displaced).first(std::exchange(count, 0))) {
      const View view = views_[TableOf(HashId(ids[at]))];
      buckets[at] = &view.buckets[view.After(buckets[at] - view.buckets)];
      look(at);
    }
  }
  for (const size_t at : std::span(displaced).first(count)) rows[at] = FindPastHome(ids[at]);
}

RowNumber RowIndex::FindOne(int64_t id) const {
  const Bucket& home = HomeOf(HashId(id));
  const RowNumber row = home.RowOf(id);
  return row == kAbsent && home.passed != 0 ? FindPastHome(id) : row;
}

RowNumber RowIndex::FindPastHome(int64_t id) const {
  const uint64_t hash = HashId(id);
  const View view = views_[TableOf(hash)];
  const size_t home = view.HomeOf(hash);
  for (size_t at = view.After(home); at != home; at = view.After(at)) {
    const Bucket& bucket = view.buckets[at];
    if (const RowNumber row = bucket.RowOf(id); row != kAbsent) return row;
    if (bucket.passed == 0) break;
  }
  return kAbsent;
}

void RowIndex::InsertInParallel(std::span<const Entry> entries) {
  constexpr size_t kWorthThreads = 2048;
  constexpr size_t kTasks = 32;
  if (entries.size() < kWorthThreads) return Insert(entries);
  Split();

  // A counting sort gives each task partitions of its own.
  const auto task_of = [](const Entry& entry) {
    return PartitionOfHash(HashId(entry.id)) % kTasks;
  };
  std::array<size_t, kTasks + 1> starts{};
  for (const Entry& entry : entries) ++starts[task_of(entry)];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<Entry> sorted(entries.size());
  for (const Entry& entry : entries) sorted[--starts[task_of(entry)]] = entry;
  base::ParallelFor(kTasks, 1, [&](size_t task, size_t next) {
    PlaceAll(std::span(sorted).subspan(starts[task], starts[next] - starts[task]));
  });
  size_ += entries.size();
}

void RowIndex::Insert(std::span<const Entry> entries) {
  SplitIfDue(entries.size());
  PlaceAll(entries);
  size_ += entries.size();
}

void RowIndex::PlaceAll(std::span<const Entry> entries) {
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + kAhead < entries.size()) __builtin_prefetch(&HomeOf(HashId(entries[i + kAhead].id)), 1);
    const uint64_t hash = HashId(entries[i].id);
    const int32_t number = TableOf(hash);
    if (views_[number].room == 0)
      Rehash(number, partitions_[number].memory ? NextCount(views_[number].count) : 1);
    Place(views_[number], hash, entries[i]);
    --views_[number].room;
  }
}

void RowIndex::Place(View view, uint64_t hash, Entry entry) {
  size_t at = view.HomeOf(hash);
  for (; view.buckets[at].count == kBucketEntries; at = view.After(at)) {
    ++view.buckets[at].passed;
  }
  Bucket& bucket = view.buckets[at];
  bucket.Set(bucket.count++, entry);
}

size_t RowIndex::NextCount(size_t count) {
  if (count < kLargePartition) return 2 * count;
  return BucketPool::Fit((count + (count / 8)) * sizeof(Bucket)) / sizeof(Bucket);
}

void RowIndex::Shrink() {
  for (int32_t number = 0; number <= table_mask_; ++number) {
    // With some to spare, so that it does not grow again at once.
    const size_t wanted = SizeOf(number) + (SizeOf(number) / 8);
    size_t count = 1;
    while (CapacityOf(number, count) < wanted) count = NextCount(count);
    if (count < views_[number].count) Rehash(number, count);
  }
}

void RowIndex::Rehash(int32_t number, size_t bucket_count) {
  const View old = views_[number];
  BucketPool::Buckets memory = pool_.Allocate(bucket_count * sizeof(Bucket));
  const size_t capacity = CapacityOf(number, bucket_count);
  const View view{static_cast<Bucket*>(memory.get()), static_cast<uint32_t>(bucket_count),
                  static_cast<uint32_t>(capacity - SizeOf(number))};
  for (const Bucket& bucket : std::span(old.buckets, old.count)) {
    for (uint32_t i = 0; i < bucket.count; ++i) Place(view, HashId(bucket.ids[i]), bucket.At(i));
  }
  views_[number] = view;
  partitions_[number] = {std::move(memory), capacity};
}

RowNumber RowIndex::Erase(int64_t id) {
  const uint64_t hash = HashId(id);
  const View view = views_[TableOf(hash)];
  const size_t home = view.HomeOf(hash);
  for (size_t at = home, seen = 0; seen < view.count; at = view.After(at), ++seen) {
    Bucket& bucket = view.buckets[at];
    const RowNumber row = bucket.RowOf(id);
    if (row == kAbsent) {
      if (bucket.passed == 0) break;
      continue;
    }
    --bucket.count;
    bucket.Set(std::ranges::find(bucket.ids, id) - bucket.ids.begin(), bucket.At(bucket.count));
    bucket.Set(bucket.count, {0, kAbsent});
    for (size_t full = home; full != at; full = view.After(full)) --view.buckets[full].passed;
    ++views_[TableOf(hash)].room;
    --size_;
    return row;
  }
  return kAbsent;
}

void RowIndex::Renumber(absl::FunctionRef<RowNumber(RowNumber)> renumber) {
  for (const View view : views_) {
    for (Bucket& bucket : std::span(view.buckets, view.count)) {
      for (uint32_t i = 0; i < bucket.count; ++i) {
        bucket.Set(i, {bucket.ids[i], renumber(bucket.At(i).row)});
      }
    }
  }
}

std::vector<RowIndex::Entry> RowIndex::EntriesOf(int32_t partition) const {
  if (is_split()) return EntriesIn(partition);
  std::vector<Entry> entries = EntriesIn(0);
  std::erase_if(entries,
                [&](const Entry& entry) { return PartitionOfHash(HashId(entry.id)) != partition; });
  return entries;
}

std::vector<RowIndex::Entry> RowIndex::EntriesIn(int32_t table) const {
  std::vector<Entry> entries;
  AppendSlice(table, entries);
  return entries;
}

void RowIndex::AppendSlice(int32_t slice, std::vector<Entry>& entries) const {
  if (slice > table_mask_) return;
  // Whole buckets are copied, as their counts would be unpredictable.
  size_t size = entries.size();
  entries.resize(size + SizeOf(slice) + kBucketEntries);
  for (const Bucket& bucket : std::span(views_[slice].buckets, views_[slice].count)) {
    for (uint32_t i = 0; i < kBucketEntries; ++i) entries[size + i] = bucket.At(i);
    size += bucket.count;
  }
  entries.resize(size);
}

}  // namespace tensorkeep::ps
