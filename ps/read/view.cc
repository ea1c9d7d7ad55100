#include "ps/read/view.h"

#include <algorithm>

#include "base/text.h"

namespace tensorkeep::ps {

std::vector<std::string> CheckpointView::Names() const {
  std::vector<std::string> names;
  for (const checkpoint::SavedTensor& saved : manifest().tensors) names.push_back(saved.spec.name);
  return names;
}

absl::StatusOr<std::unique_ptr<TensorView>> CheckpointView::Find(
    const std::string& name, std::optional<Generation> generation) const {
  TK_ASSIGN_OR_RETURN(const size_t index, manifest().FindTensor(name));
  if (generation && *generation != GenerationIn(manifest().generations, name)) {
    return absl::FailedPreconditionError(absl::StrCat(
        base::Quote(name), " is another tensor at version ", version(),
        ", since a table of that name was dropped; declare it again, or use GetModel"));
  }
  return TensorAt(index);
}

absl::StatusOr<ScannedRows> ScanInMemory(const TensorView& table, ScanCursor from, size_t limit,
                                         absl::FunctionRef<std::vector<int64_t>(int32_t)> ids_of) {
  ScannedRows rows;
  for (; from.partition < kPartitionCount && !rows.next; from = {from.partition + 1}) {
    std::vector<int64_t> ids = ids_of(from.partition);
    if (from.after_id) std::erase_if(ids, [&](int64_t id) { return id <= *from.after_id; });
    if (const size_t room = limit - rows.ids.size(); ids.size() > room) {
      std::ranges::nth_element(ids, ids.begin() + static_cast<ptrdiff_t>(room));
      ids.resize(room);
    }
    std::ranges::sort(ids);
    rows.ids.insert(rows.ids.end(), ids.begin(), ids.end());
    if (rows.ids.size() == limit) rows.next = {from.partition, rows.ids.back()};
  }
  TK_ASSIGN_OR_RETURN(rows.values, table.Read(rows.ids));
  return rows;
}

}  // namespace tensorkeep::ps
