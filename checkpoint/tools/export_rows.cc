#include "checkpoint/tools/export_rows.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <queue>
#include <utility>
#include <vector>

namespace tensorkeep::checkpoint {
namespace {

// 64 MiB over all partitions. Each read costs a seek, and reads a little too far.
constexpr size_t kBufferedRows = 4096;

// The next changed rows of one partition.
class Run {
 public:
  explicit Run(int32_t partition) : partition_(partition) {}

  bool empty() const { return position_ == rows_.size(); }
  ChangedRow front() const { return rows_[position_]; }

  absl::Status Fill(PairWalk& walk, int64_t first_id) {
    rows_.clear();
    position_ = 0;
    return walk.Visit(partition_, first_id, [&](const BlockPair& pair) {
      if (!pair.same_weights()) rows_.push_back({pair.id, pair.after.empty()});
      return rows_.size() < kBufferedRows;
    });
  }

  absl::Status Pop(PairWalk& walk) {
    const int64_t id = rows_[position_++].id;
    if (position_ < kBufferedRows || id == std::numeric_limits<int64_t>::max())
      return absl::OkStatus();
    return Fill(walk, id + 1);
  }

 private:
  int32_t partition_;
  std::vector<ChangedRow> rows_;
  size_t position_ = 0;
};

absl::Status VisitSorted(PairWalk& walk, absl::FunctionRef<absl::Status(ChangedRow)> visit) {
  std::vector<ChangedRow> rows;
  TK_RETURN_IF_ERROR(walk.VisitRows([&](const BlockPair& pair) {
    if (!pair.same_weights()) rows.push_back({pair.id, pair.after.empty()});
  }));
  std::ranges::sort(rows, {}, &ChangedRow::id);
  for (const ChangedRow row : rows) TK_RETURN_IF_ERROR(visit(row));
  return absl::OkStatus();
}

absl::Status LookUpRange(const CheckpointReader& reader, const std::string& table,
                         std::span<const int64_t> ids,
                         absl::FunctionRef<void(size_t, BlockBytes)> found) {
  std::vector<std::vector<std::pair<int64_t, size_t>>> by_partition(kPartitionCount);
  for (size_t i = 0; i < ids.size(); ++i)
    by_partition[PartitionOfRow(ids[i])].emplace_back(ids[i], i);
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    std::span wanted(by_partition[partition]);
    if (wanted.empty()) continue;
    TK_RETURN_IF_ERROR(
        reader.VisitFrom(table, partition, wanted[0].first, [&](int64_t id, BlockBytes bytes) {
          if (id != wanted[0].first) return false;
          found(wanted[0].second, bytes);
          wanted = wanted.subspan(1);
          return !wanted.empty();
        }));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status VisitChangedRows(PairWalk& walk, absl::FunctionRef<absl::Status(ChangedRow)> visit) {
  if (walk.is_small()) return VisitSorted(walk, visit);
  using Head = std::pair<int64_t, int32_t>;  // A run's first id, and its partition.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
  std::vector<Run> runs;
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    Run& run = runs.emplace_back(partition);
    TK_RETURN_IF_ERROR(run.Fill(walk, kFirstId));
    if (!run.empty()) heads.emplace(run.front().id, partition);
  }
  while (!heads.empty()) {
    const int32_t partition = heads.top().second;
    heads.pop();
    Run& run = runs[partition];
    TK_RETURN_IF_ERROR(visit(run.front()));
    TK_RETURN_IF_ERROR(run.Pop(walk));
    if (!run.empty()) heads.emplace(run.front().id, partition);
  }
  return walk.CheckCounts();
}

absl::Status LookUpRows(const TensorView& table, std::span<const int64_t> ids, bool range,
                        absl::FunctionRef<void(size_t, BlockBytes)> found) {
  if (!SmallTables::IsSmall(*table.tensor)) {
    const std::string& name = table.tensor->spec.name;
    return range ? LookUpRange(*table.reader, name, ids, found)
                 : table.reader->Lookup(name, ids, found);
  }
  TK_ASSIGN_OR_RETURN(const auto rows, table.small_tables->RowsOf(*table.tensor));
  for (const SmallTables::Row& row : rows) {
    const auto id = std::ranges::lower_bound(ids, row.id);
    if (id != ids.end() && *id == row.id) found(id - ids.begin(), row.bytes);
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::checkpoint
