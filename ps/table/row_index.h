#pragma once

#include <absl/functional/function_ref.h>

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "core/placement.h"
#include "ps/table/bucket_pool.h"
#include "ps/table/row_slabs.h"

namespace tensorkeep::ps {

using PartitionSet = std::bitset<kPartitionCount>;

// Maps any int64 id to a row. Each logical partition has its own open-addressing table of
// cache-line buckets, so a lookup is nearly always one memory access, and growth rehashes one
// partition at a time. The first few rows share one such table, so that a small index is small.
// Needs its owner's lock; const methods may run in parallel.
class RowIndex {
 public:
  static constexpr RowNumber kAbsent = std::numeric_limits<RowNumber>::max();

  struct Entry {
    int64_t id;
    RowNumber row;
  };

  explicit RowIndex(BucketPool& pool);

  size_t size() const { return size_; }
  // The partitions that have a row.
  PartitionSet UsedPartitions() const;

  // Gives each partition its own table, as happens anyway once there are enough rows.
  void Split();
  // Needs a split index.
  size_t SizeOf(int32_t partition) const {
    return partitions_[partition].capacity - views_[partition].room;
  }

  // Sets rows[i] to the row of ids[i], or to kAbsent.
  void Find(std::span<const int64_t> ids, std::span<RowNumber> rows) const;
  RowNumber FindOne(int64_t id) const;

  // The ids must be distinct and absent.
  void Insert(std::span<const Entry> entries);
  // Insert on several threads, for ids from all over the partitions.
  void InsertInParallel(std::span<const Entry> entries);

  // Returns the row that the id had, or kAbsent.
  RowNumber Erase(int64_t id);

  // Gives each id the row that `renumber` returns for its present one.
  void Renumber(absl::FunctionRef<RowNumber(RowNumber)> renumber);

  // Gives back the room that erased ids have left, where that is much.
  void Shrink();

  // In no particular order.
  std::vector<Entry> EntriesOf(int32_t partition) const;
  // Appends one of kPartitionCount slices of the entries. In a split index it is that partition.
  void AppendSlice(int32_t slice, std::vector<Entry>& entries) const;

 private:
  struct Bucket;

  // What a lookup or an insertion needs of a partition. All of them together fit in the L1 cache.
  struct View {
    // The hash's high bits have chosen the partition, so its low ones choose the bucket.
    size_t HomeOf(uint64_t hash) const {
      return (static_cast<uint32_t>(hash) * uint64_t{count}) >> 32;
    }
    size_t After(size_t bucket) const { return bucket + 1 < count ? bucket + 1 : 0; }

    Bucket* buckets;
    uint32_t count;
    uint32_t room = 0;  // For so many more ids, before the partition grows.
  };

  struct Partition {
    BucketPool::Buckets memory;
    size_t capacity = 0;
  };

  // Indexes `views_` and `partitions_`.
  int32_t TableOf(uint64_t hash) const { return PartitionOfHash(hash) & table_mask_; }
  bool is_split() const { return table_mask_ != 0; }
  std::vector<Entry> EntriesIn(int32_t table) const;
  void SplitIfDue(size_t more_rows);
  Bucket& HomeOf(uint64_t hash) const;
  void FindGroup(std::span<const int64_t> ids, std::span<RowNumber> rows) const;
  RowNumber FindPastHome(int64_t id) const;
  void PlaceAll(std::span<const Entry> entries);
  // The number of buckets that comes after `count` as a partition grows.
  static size_t NextCount(size_t count);
  void Rehash(int32_t number, size_t bucket_count);
  static void Place(View view, uint64_t hash, Entry entry);

  BucketPool& pool_;
  BucketPool::Buckets empty_bucket_;  // What the view of an unused partition points at.
  int32_t table_mask_ = 0;
  std::vector<View> views_;
  std::vector<Partition> partitions_;
  size_t size_ = 0;
};

}  // namespace tensorkeep::ps
