#include "ps/table/local_tensor.h"

#include "base/text.h"

namespace tensorkeep::ps {

absl::StatusOr<std::vector<int64_t>> CheckIds(const TensorSpec& spec, const BlockLayout& layout,
                                              const base::Bytes& ids, int32_t shard,
                                              int32_t shard_count) {
  if (ids.size() % sizeof(int64_t) != 0) {
    return absl::InvalidArgumentError(absl::StrCat("the ids for ", base::Quote(spec.name), " take ",
                                                   ids.size(), " bytes, not a multiple of 8"));
  }
  std::vector<int64_t> checked = ids.ToVector<int64_t>();
  if (spec.is_table() && shard_count == 1) return checked;
  for (const int64_t id : checked) {
    if (!spec.is_table() && (id < 0 || id >= layout.slice_count())) {
      return absl::InvalidArgumentError(absl::StrCat(base::Quote(spec.name), " has slices 0 to ",
                                                     layout.slice_count() - 1, ", not ", id));
    }
    if (const int32_t owner = layout.ShardOf(id, shard_count); owner != shard) {
      return absl::InvalidArgumentError(absl::StrCat("id ", id, " of ", base::Quote(spec.name),
                                                     " is on shard ", owner, ", not ", shard));
    }
  }
  return checked;
}

}  // namespace tensorkeep::ps
