#include "python/saved_search.h"

#include "core/search_query.h"
#include "rpc/interruption.h"

namespace tensorkeep::python {
namespace {

absl::StatusOr<const search::Rows*> ReadSaved(const checkpoint::CheckpointReader& reader,
                                              const TensorSpec& table, int32_t partition,
                                              search::Rows& rows) {
  if (rpc::Interruption::Requested()) return absl::CancelledError("the search was interrupted");
  TK_RETURN_IF_ERROR(reader.ReadPartition(table, partition, rows.ids, rows.weights));
  return &rows;
}

}  // namespace

absl::StatusOr<std::vector<std::vector<Neighbour>>> SavedSearch::Search(
    const checkpoint::CheckpointReader& reader, const std::string& table,
    const SearchQuery& query) {
  constexpr size_t kMostBytesKept = size_t{1} << 30;
  TK_ASSIGN_OR_RETURN(const size_t index, reader.manifest().FindTensor(table));
  const checkpoint::SavedTensor& saved = reader.manifest().tensors[index];
  TK_RETURN_IF_ERROR(Validate(query, saved.spec));
  const size_t width = saved.spec.elements();
  if (saved.blocks() * (sizeof(int64_t) + (width * sizeof(float))) > kMostBytesKept) {
    const auto read = std::bind_front(ReadSaved, std::cref(reader), std::cref(saved.spec));
    return search::Search(query, width, read, /*parallel=*/false);
  }
  TK_ASSIGN_OR_RETURN(const auto kept, Keep(reader, saved.spec));
  const auto recall = [&](int32_t partition, search::Rows&) {
    return &kept->partitions[partition];
  };
  return search::Search(query, width, recall, /*parallel=*/true);
}

absl::StatusOr<std::shared_ptr<const SavedSearch::Kept>> SavedSearch::Keep(
    const checkpoint::CheckpointReader& reader, const TensorSpec& table) {
  const base::MutexLock lock(mutex_);
  if (kept_ && kept_->table == table.name) return kept_;
  kept_.reset();
  Kept kept = {table.name};
  search::Rows rows;
  for (int32_t partition = 0; partition < kPartitionCount; ++partition) {
    TK_RETURN_IF_ERROR(ReadSaved(reader, table, partition, rows).status());
    kept.partitions.push_back(rows);
  }
  return kept_ = std::make_shared<const Kept>(std::move(kept));
}

}  // namespace tensorkeep::python
