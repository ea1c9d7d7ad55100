#include "checkpoint/tools/diff.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>

#include "checkpoint/tools/walk.h"

namespace tensorkeep::checkpoint {
namespace {

// Rows, or elements.
int64_t SizeOf(const TensorView& view) {
  if (!view) return 0;
  const TensorSpec& spec = view.tensor->spec;
  return spec.is_table() ? view.tensor->blocks() : static_cast<int64_t>(spec.elements());
}

uint32_t BitsAt(BlockBytes weights, size_t index) {
  uint32_t bits = 0;
  std::memcpy(&bits, weights.data() + (index * sizeof(bits)), sizeof(bits));
  return bits;
}

// Returns how many weights differ. The first is at `at`, and each next one `stride` further.
int64_t CompareWeights(BlockBytes before, BlockBytes after, int64_t at, int64_t stride,
                       std::optional<LargestChange>& largest) {
  int64_t changed = 0;
  for (size_t i = 0; i < after.size() / sizeof(float); ++i, at += stride) {
    const uint32_t old_bits = BitsAt(before, i);
    const uint32_t new_bits = BitsAt(after, i);
    if (old_bits == new_bits) continue;
    ++changed;
    double size = std::abs(double{std::bit_cast<float>(new_bits)} - std::bit_cast<float>(old_bits));
    if (std::isnan(size)) size = std::numeric_limits<double>::infinity();
    if (!largest || size > largest->size) largest = {size, at};
  }
  return changed;
}

bool SameState(const BlockPair& pair) {
  return SameBytes(pair.before.subspan(pair.weights_before.size()),
                   pair.after.subspan(pair.weights_after.size()));
}

absl::Status CompareRows(PairWalk& walk, TensorDiff& diff) {
  return walk.VisitRows([&](const BlockPair& pair) {
    if (pair.before.empty() || pair.after.empty()) {
      ++(pair.before.empty() ? diff.added : diff.removed);
      return;
    }
    const bool changed =
        CompareWeights(pair.weights_before, pair.weights_after, pair.id, 0, diff.largest) > 0;
    ++(changed ? diff.changed : diff.unchanged);
    diff.state_changed = diff.state_changed || !SameState(pair);
  });
}

absl::Status CompareSlices(PairWalk& walk, TensorDiff& diff) {
  return walk.Visit(kDensePartition, kFirstId, [&](const BlockPair& pair) {
    const int64_t at = diff.changed + diff.unchanged;
    const int64_t changed =
        CompareWeights(pair.weights_before, pair.weights_after, at, 1, diff.largest);
    diff.changed += changed;
    diff.unchanged += static_cast<int64_t>(pair.weights_after.size() / sizeof(float)) - changed;
    diff.state_changed = diff.state_changed || !SameState(pair);
    return true;
  });
}

absl::StatusOr<TensorDiff> Compare(const TensorView& before, const TensorView& after,
                                   ReadMeter& meter) {
  const TensorSpec& spec = (after ? after : before).tensor->spec;
  TensorDiff diff{.name = spec.name, .is_table = spec.is_table()};
  if (before) diff.steps_before = before.tensor->step_count;
  if (after) diff.steps_after = after.tensor->step_count;
  if (before && after) diff.spec = CompareSpecs(before.tensor->spec, spec);
  if (before && after && SameLayout(before.tensor->spec, spec)) {
    PairWalk walk(before, after, meter);
    TK_RETURN_IF_ERROR(diff.is_table ? CompareRows(walk, diff) : CompareSlices(walk, diff));
    return diff;
  }
  diff.removed = SizeOf(before);
  diff.added = SizeOf(after);
  TK_RETURN_IF_ERROR(meter.Add(before.block_bytes() + after.block_bytes()));
  return diff;
}

}  // namespace

bool TensorDiff::same() const {
  return steps_before == steps_after && spec.empty() && added + removed + changed == 0 &&
         !state_changed;
}

absl::StatusOr<std::vector<TensorDiff>> DiffCheckpoints(const CheckpointStore& store,
                                                        Version before, Version after,
                                                        const ReadProgress& progress) {
  TK_ASSIGN_OR_RETURN(const PinnedReader first, PinnedReader::Open(store, before));
  TK_ASSIGN_OR_RETURN(const PinnedReader second, PinnedReader::Open(store, after));
  std::set<std::string> names;
  for (const Manifest* manifest : {&first.manifest(), &second.manifest()}) {
    for (const SavedTensor& tensor : manifest->tensors) names.insert(tensor.spec.name);
  }
  std::erase_if(names, IsInternalTensor);
  ReadMeter meter(progress, BlockBytesOf(first.manifest()) + BlockBytesOf(second.manifest()));
  std::vector<TensorDiff> diffs;
  for (const std::string& name : names) {
    TK_ASSIGN_OR_RETURN(diffs.emplace_back(), Compare(TensorView::Of(&first, name),
                                                      TensorView::Of(&second, name), meter));
  }
  TK_RETURN_IF_ERROR(meter.Finish());
  return diffs;
}

}  // namespace tensorkeep::checkpoint
