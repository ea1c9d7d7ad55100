#include "ps/read/reads.h"

#include <algorithm>

#include "base/text.h"
#include "core/bags.h"
#include "core/floats.h"
#include "core/operation.h"

namespace tensorkeep::ps {
namespace {

// Leaves room in a message for what surrounds the values.
constexpr size_t kMaxResultBytes = kMaxMessageBytes / 2;

}  // namespace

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

absl::StatusOr<size_t> CheckRead(const TensorSpec& spec, const BlockLayout& layout,
                                 const ReadBlocks& blocks, std::span<const int64_t> ids,
                                 size_t earlier_bytes) {
  if (!blocks.stamps.empty() && (spec.is_table() || blocks.stamps.size() != ids.size())) {
    return absl::InvalidArgumentError(
        absl::StrCat("a pull of ", base::Quote(blocks.tensor),
                     " may have a stamp for each dense slice, or none"));
  }
  if (!blocks.bag_sizes.empty()) TK_RETURN_IF_ERROR(CheckBags(spec, ids.size(), blocks.bag_sizes));
  const size_t bytes =
      sizeof(float) * std::max(layout.TotalWidth(ids), layout.width() * blocks.bag_sizes.size());
  if (earlier_bytes + bytes <= kMaxResultBytes) return bytes;
  return absl::InvalidArgumentError(absl::StrCat(
      "a pull request may ask for ", kMaxResultBytes >> 20, " MiB; split it into several"));
}

absl::StatusOr<PullResult> PullSaved(const checkpoint::Manifest& manifest,
                                     std::span<const ReadBlocks> wanted, int32_t shard,
                                     int32_t shard_count, SavedReader read) {
  PullResult result{.version = manifest.version};
  size_t bytes = 0;
  for (const ReadBlocks& blocks : wanted) {
    TK_ASSIGN_OR_RETURN(const size_t index, manifest.FindTensor(blocks.tensor));
    const TensorSpec& spec = manifest.tensors[index].spec;
    if (blocks.generation && *blocks.generation != GenerationIn(manifest.generations, spec.name)) {
      return absl::FailedPreconditionError(absl::StrCat(
          base::Quote(spec.name), " is another tensor at version ", manifest.version,
          ", since a table of that name was dropped; declare it again, or use GetModel"));
    }
    const BlockLayout layout(spec);
    TK_ASSIGN_OR_RETURN(const std::vector<int64_t> ids,
                        CheckIds(spec, layout, blocks.ids, shard, shard_count));
    TK_ASSIGN_OR_RETURN(const size_t own_bytes, CheckRead(spec, layout, blocks, ids, bytes));
    bytes += own_bytes;
    TK_ASSIGN_OR_RETURN(ReadBlocks out, read(index, ids, blocks.stamps));
    if (!blocks.bag_sizes.empty()) {
      FloatBuffer sums(blocks.bag_sizes.size() * layout.width());
      SumBags(out.values, layout.width(), blocks.bag_sizes, sums.span());
      out.values = std::move(sums).Share();
    }
    out.tensor = spec.name;
    out.precision = blocks.precision;
    out.values = ToPrecision(std::move(out.values), blocks.precision);
    result.blocks.push_back(std::move(out));
  }
  return result;
}

}  // namespace tensorkeep::ps
