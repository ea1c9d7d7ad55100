#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ps/cache/cache_budget.h"
#include "ps/cache/cold_ages.h"
#include "ps/cache/frozen_cold_rows.h"
#include "ps/cache/staging.h"
#include "ps/cache/stored_rows.h"
#include "ps/table/recent_lookups.h"
#include "ps/table/row_ages.h"
#include "ps/table/row_history.h"

namespace tensorkeep::ps {

// Makes a table's memory a cache of its rows (docs/design/spill.md). A row is cached or cold. Only
// a write brings one in, so every cached row is newer than any copy on disk.
//
// Needs the table's lock; const methods may run in parallel. Any of them may wait for the disk.
class RowCache {
 public:
  // The table's, which outlive this.
  struct Parts {
    RowFormat format;
    RowIndex& index;
    RowSlabs& slabs;
    RowHistory& history;
    RecentLookups& recent;
    RowAges* ages;  // May be null.
  };

  // Where ids' rows are, cached or not. Null for an id without one. Good until the next write.
  struct Located {
    std::vector<const float*> rows;
    Staging::Fetched cold;
  };

  RowCache(CacheBudget& budget, const Parts& parts);
  RowCache(const RowCache&) = delete;
  RowCache& operator=(const RowCache&) = delete;
  ~RowCache();

  CacheBudget& budget() const { return budget_; }
  size_t cached_rows() const { return parts_.index.size(); }
  size_t cold_rows() const { return cold_rows_; }
  // The partitions that the disk may have a row of.
  const PartitionSet& spilled() const { return spilled_; }

  // Starts to read the cold ones among these ids, as far as they fit into `room`, from which it
  // takes their bytes. `is_pull` counts them towards the hit rate.
  Staging::Fetched Prefetch(std::span<const int64_t> ids, bool is_pull, size_t& room) const;
  Located Locate(std::span<const int64_t> ids) const;
  // The rest of a partition, by ascending id.
  void VisitCold(spill::Key from, StoredRows::Visitor visit) const;

  // Brings in the cold ones of these distinct ids, which are about to be written or erased. `rows`
  // has kAbsent for those that are not known to be cached, and gets the rows that there are.
  void Admit(std::span<const int64_t> ids, std::span<RowNumber> rows);
  void Created(RowNumber row) { SetUses(row, 0); }
  void Written(std::span<const RowNumber> rows);
  void Erased(std::vector<int64_t> ids);
  void Moved(RowNumber from, RowNumber to) { uses_[to] = uses_[from]; }
  // Call it whenever the table has gained or lost rows or free places.
  void Account();

  // For an empty table: all of the checkpoint's rows are cold.
  void StartFrom(BaseTable base);
  // Adds new ids as cold rows, each with its whole block.
  void LoadCold(std::span<const int64_t> ids, std::span<const float> blocks);

  // For the budget.
  int64_t row_bytes() const;  // With its share of the index.
  const RowIndex& index() const { return parts_.index; }
  uint8_t UsesOf(RowNumber row) const { return uses_[row]; }
  void HalveUses();
  void Evict(std::span<const RowIndex::Entry> victims);

  // As LocalTensor's methods, for the cold rows.
  size_t CountChanges() const { return changed_rows_ + frozen_changes_; }
  void Freeze(bool full);
  // Null unless the table is frozen, and had used the disk by then.
  const FrozenColdRows* frozen() const { return frozen_ ? &*frozen_ : nullptr; }
  void Thaw(bool saved);

 private:
  void SetUses(RowNumber row, uint8_t uses);
  // Looks up the rows that are kAbsent, and returns the ids of those that still are.
  std::vector<int64_t> Uncached(std::span<const int64_t> ids, std::span<RowNumber> rows) const;
  RowAge AgeOf(int64_t id, const float* row) const;
  // Each of `rows` has its RowNote.
  void MakeCold(std::vector<int64_t> ids, std::vector<float> rows);

  CacheBudget& budget_;
  const Parts parts_;
  const std::shared_ptr<StoredRows> stored_;
  const std::shared_ptr<Staging> staging_;
  std::optional<ColdAges> ages_;

  size_t cold_rows_ = 0;
  PartitionSet spilled_;
  std::vector<uint8_t> uses_;  // By row number: how many pushes have named it.
  int64_t accounted_rows_ = 0;
  int64_t accounted_free_ = 0;

  uint32_t next_freeze_ = 1;
  size_t changed_rows_ = 0;    // The cold rows whose note has `next_freeze_`.
  size_t frozen_changes_ = 0;  // Those of the freezes that have not been saved.
  FrozenColdRows::Saved saved_;
  std::optional<FrozenColdRows> frozen_;
};

}  // namespace tensorkeep::ps
