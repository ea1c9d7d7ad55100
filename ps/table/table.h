#pragma once

#include <memory>
#include <optional>

#include "base/mutex.h"
#include "ps/table/local_tensor.h"
#include "ps/table/recent_lookups.h"
#include "ps/table/row_ages.h"
#include "ps/table/row_history.h"
#include "ps/table/row_index.h"
#include "ps/table/row_slabs.h"
#include "ps/table/row_snapshot.h"

namespace tensorkeep::ps {

class CacheBudget;
class RowCache;

// An embedding table. A row exists once it has been written; until then it reads as its first
// value.
class Table final : public LocalTensor {
 public:
  // Row numbers are 32 bits. The other half of their range is for the pushes in flight.
  static constexpr size_t kMaxRows = size_t{1} << 31;

  // With a `budget`, rows that it has no room for lie on its disk, and any call may wait for that.
  Table(TensorSpec spec, uint64_t seed, BucketPool& pool, CacheBudget* budget = nullptr);
  ~Table() override;

  LocalTensor* counters() override { return counters_.get(); }
  size_t block_count() const override;
  size_t blocks_in_memory() const override { return index_.size(); }
  void Read(std::span<const int64_t> ids, std::span<float> out) const override;
  uint64_t Digest() const override;
  void Assign(const BlockBatch& weights) override;
  std::optional<size_t> CountChanges() const override;
  void Freeze(bool full, FreezeBudget& budget) override;
  // Gives only the rows that were in memory.
  void TakeFrozen(int64_t partition, FrozenBlocks& out) override {
    history_.TakeFrozen(static_cast<int32_t>(partition), out);
  }
  // Whether TakeFrozen may give anything for the partition. Needs no lock while the table is
  // frozen.
  bool HasFrozen(int32_t partition) const { return history_.HasFrozen(partition); }
  bool is_frozen() const { return history_.is_frozen(); }
  void Thaw(bool saved) override;
  void Load(std::span<const int64_t> ids, std::span<const float> blocks) override;
  void ReadBlocks(std::span<const int64_t> ids, std::vector<float>& blocks) const override;
  void Overwrite(std::span<const int64_t> ids, std::span<const float> blocks) override;

  // The ids that have a row, or that have none, in the order given.
  std::vector<int64_t> Existing(std::span<const int64_t> ids) const { return Select(ids, true); }
  std::vector<int64_t> Absent(std::span<const int64_t> ids) const { return Select(ids, false); }

  // Removes the ids' rows and counters, if they have any.
  void Delete(std::span<const int64_t> ids);
  // Removes only their rows.
  void Erase(std::span<const int64_t> ids);

  // A table with a retention needs BeginVersion and EndVersion around every update, even one that
  // does not name it. `version` is the one that the update makes. `evicting` sees rows before they
  // go, with the table that has them: this one, or its counters.
  void BeginVersion(Version version);
  void EndVersion(absl::FunctionRef<void(const Table&, std::span<const int64_t>)> evicting);

  // Gives back the memory of remembered lookups, and of rows that have gone if there are enough
  // to be worth a pass over the index. Not while frozen.
  void Pack();

  // Null without a budget.
  RowCache* cache() const { return cache_.get(); }
  // For writes that are part of no version: sends rows to disk if the budget is exceeded.
  void Shed();

  // It may also name some that are empty.
  PartitionSet UsedPartitions() const;
  // In no particular order. It may leave out all but the lowest `limit` of those after `after_id`.
  std::vector<int64_t> IdsOf(int32_t partition, std::optional<int64_t> after_id = std::nullopt,
                             size_t limit = SIZE_MAX) const;
  // Sets `rows` to the partition's, without those of the `skipped` ids.
  void ReadPartition(int32_t partition, const absl::flat_hash_set<int64_t>& skipped,
                     search::Rows& rows) const;
  RowSnapshots& snapshots() const { return snapshots_; }
  // The rows that the last step or assignment has created.
  std::span<const RowIndex::Entry> last_created() const { return last_created_; }

 private:
  void Apply(optimizer::Optimizer::Step step, const BlockBatch& gradients,
             std::span<float> before) override;

  std::vector<int64_t> Select(std::span<const int64_t> ids, bool existing) const;

  bool has_cold_rows() const;
  // Sets `rows` to the distinct ids' rows, or kAbsent, having brought the cold ones in.
  void FindToChange(std::span<const int64_t> ids, std::span<RowNumber> rows);
  // Calls visit(first, rows) for runs of the ids. A row is null if there is none, and good only
  // during the call.
  void VisitRows(std::span<const int64_t> ids,
                 absl::FunctionRef<void(size_t, std::span<const float* const>)> visit) const;
  RowNumber AllocateRow();

  void ReadRun(std::span<const int64_t> ids, std::span<const RowNumber> rows, float* out) const;

  // Skips null rows.
  void CopyWeights(std::span<const float* const> sources, float* out) const;

  // Looks up those of a run's rows that are kAbsent. True if all of them exist.
  bool FindAbsent(std::span<const int64_t> ids, std::span<RowNumber> rows) const;

  // Calls write(ids, rows, values) for the whole batch, in parallel runs, creating missing rows.
  template <class Write>
  void WriteRows(const BlockBatch& batch, const Write& write);

  // Gives a row its first weights and optimizer state. `drawn` has those weights, or is null.
  void InitializeRow(int64_t id, const float* drawn, float* row, std::vector<float>& scratch) const;

  const size_t width_;
  const size_t grain_;  // Rows per parallel task.
  const RowFormat format_;
  const uint64_t rounding_key_;
  Prefaulter& prefaulter_;
  RowIndex index_;
  RowSlabs slabs_;
  RowHistory history_{index_, slabs_, format_};
  mutable RecentLookups recent_{width_};
  mutable RowSnapshots snapshots_;
  std::vector<RowIndex::Entry> last_created_;
  base::Mutex loading_;  // Serializes Load, which runs before the table is shared.

  Version version_ = 0;              // What a write notes as its rows' last push.
  std::optional<RowAges> ages_;      // If it evicts.
  std::unique_ptr<Table> counters_;  // If it admits.
  std::unique_ptr<RowCache> cache_;
};

}  // namespace tensorkeep::ps
