#include "ps/snapshot/frozen_version.h"

#include <algorithm>

#include "base/text.h"
#include "core/errors.h"
#include "core/floats.h"
#include "ps/cache/row_cache.h"
#include "ps/snapshot/io_threads.h"
#include "ps/table/dense_tensor.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

constexpr size_t kFileBytes = size_t{64} << 20;
constexpr size_t kLeastBudget = size_t{64} << 20;

// With rows on disk a save has three layers, so that what is in memory can be written first, which
// ends its copying. The disk's rows lie over deletions, as an id may have come back since, and
// under the cached rows, which are newer. A full save has no deletions, and starts with the second.
enum Layer : uint8_t { kDeletionsLayer, kColdLayer, kCachedLayer };

int NumberOf(Layer layer, checkpoint::SaveKind kind) {
  return kind == checkpoint::SaveKind::kFull ? layer - kColdLayer : layer;
}

absl::Status GivenUp() { return absl::CancelledError("the checkpoint was given up"); }

const FrozenColdRows* ColdRowsOf(const LocalTensor& tensor) {
  const auto* const table = dynamic_cast<const Table*>(&tensor);
  return table != nullptr && table->cache() != nullptr ? table->cache()->frozen() : nullptr;
}

absl::Status WriteBlock(checkpoint::ShardWriter::Part& part, int32_t partition,
                        const LocalTensor& tensor, int64_t id, std::span<const float> block) {
  // Such a version must not displace a good one, or be served.
  if (!AllFinite(std::as_bytes(block.first(tensor.layout().WidthOf(id))))) {
    return DivergedError(absl::StrCat("the model has diverged: ", base::Quote(tensor.spec().name),
                                      " holds NaN or Inf"));
  }
  return part.Put(partition, tensor.spec().name, id, std::as_bytes(block));
}

absl::Status WritePiece(checkpoint::ShardWriter::Part& part,
                        checkpoint::ShardWriter::Part& deletions, int32_t partition,
                        const LocalTensor& tensor, FrozenBlocks& piece) {
  // A row that was deleted and written again comes before its deletions, which are then skipped.
  std::ranges::sort(piece.entries, [](const auto& a, const auto& b) {
    return a.id != b.id ? a.id < b.id : a.size > b.size;
  });
  for (size_t i = 0; i < piece.entries.size(); ++i) {
    constexpr size_t kAhead = 8;
    if (i + kAhead < piece.entries.size()) {
      __builtin_prefetch(piece.values.data() + piece.entries[i + kAhead].offset);
    }
    const auto& [id, offset, size] = piece.entries[i];
    if (i > 0 && id == piece.entries[i - 1].id) continue;
    TK_RETURN_IF_ERROR(size == 0 ? deletions.Delete(partition, tensor.spec().name, id)
                                 : WriteBlock(part, partition, tensor, id,
                                              std::span(piece.values).subspan(offset, size)));
  }
  return absl::OkStatus();
}

}  // namespace

checkpoint::ShardTensor Summarize(const LocalTensor& tensor) {
  return {tensor.spec(), tensor.step_count(), tensor.block_floats() - tensor.layout().width(),
          static_cast<int64_t>(tensor.block_count())};
}

FrozenVersion::FrozenVersion(const std::vector<TensorPtr>& tensors, checkpoint::ShardReport report,
                             const checkpoint::ShardWriter& writer, bool may_add,
                             FreezeBudget& budget, size_t max_copy_bytes)
    : tensors_(tensors), report_(std::move(report)) {
  for (const TensorPtr& tensor : tensors) {
    if (tensor->counters() != nullptr) tensors_.emplace_back(tensor, tensor->counters());
    report_.tensors.push_back(Summarize(*tensor));
  }
  std::ranges::sort(tensors_, [](const TensorPtr& a, const TensorPtr& b) {
    return a->spec().name < b->spec().name;
  });

  struct Sizes {
    size_t all = 0, dense = 0;
  } total, changed;
  bool changes_known = may_add;
  size_t memory = 0;
  for (const TensorPtr& tensor : tensors_) {
    const auto add = [&](Sizes& sizes, size_t blocks) {
      const size_t bytes = blocks * tensor->block_floats() * sizeof(float);
      sizes.all += bytes;
      if (!tensor->spec().is_table()) sizes.dense += bytes;
    };
    const std::optional<size_t> changes = tensor->CountChanges();
    changes_known &= changes.has_value();
    add(changed, changes.value_or(0));
    add(total, tensor->block_count());
    memory += tensor->blocks_in_memory() * tensor->block_memory();
    memory_bytes_ += tensor->blocks_in_memory() * tensor->block_floats() * sizeof(float);
  }
  kind_ = changes_known ? writer.NextKind(changed.all, total.all) : checkpoint::SaveKind::kFull;
  const Sizes& written = kind_ == checkpoint::SaveKind::kFull ? total : changed;
  bytes_ = written.all;
  budget.Impose(std::min(max_copy_bytes, std::max(kLeastBudget, memory / 10 * 3)), written.dense);
  for (const TensorPtr& tensor : tensors_) {
    tensor->Freeze(kind_ == checkpoint::SaveKind::kFull, budget);
    has_cold_rows_ |= ColdRowsOf(*tensor) != nullptr;
  }
}

FrozenVersion::~FrozenVersion() {
  for (const TensorPtr& tensor : tensors_) tensor->Thaw(saved_);
}

absl::StatusOr<checkpoint::ShardReport> FrozenVersion::Save(checkpoint::ShardWriter& writer,
                                                            const LiveModel& model,
                                                            checkpoint::PartitionRange partitions,
                                                            const std::atomic<bool>& cancelled) {
  TK_ASSIGN_OR_RETURN(const auto save, writer.Begin(kind_));
  // Dense slices go first, since every step overwrites them.
  std::vector<checkpoint::PartitionRange> ranges =
      Split(partitions, 1 + (std::min(bytes_, memory_bytes_) / kFileBytes));
  ranges.insert(ranges.begin(), checkpoint::PartitionRange::Dense());
  TK_RETURN_IF_ERROR(ForEachRange(ranges, [&](checkpoint::PartitionRange range) {
    return SaveRange(*save, model, range, cancelled);
  }));
  if (has_cold_rows_) {
    TK_RETURN_IF_ERROR(ForEachRange(
        Split(partitions, 1 + (bytes_ / kFileBytes)),
        [&](checkpoint::PartitionRange range) { return SaveColdRange(*save, range, cancelled); }));
  }
  TK_ASSIGN_OR_RETURN(report_.files, save->Finish(report_.version));
  saved_ = true;
  return report_;
}

absl::Status FrozenVersion::SaveRange(checkpoint::ShardWriter::Save& save, const LiveModel& model,
                                      checkpoint::PartitionRange range,
                                      const std::atomic<bool>& cancelled) const {
  const auto part = save.NewPart(has_cold_rows_ ? NumberOf(kCachedLayer, kind_) : 0);
  const auto deletions = has_cold_rows_ ? save.NewPart(NumberOf(kDeletionsLayer, kind_)) : nullptr;
  FrozenBlocks blocks;
  const auto save_piece = [&](LocalTensor& tensor, int32_t partition, int64_t piece) {
    if (cancelled) return GivenUp();
    {
      const LiveModel::Hold no_writes = model.HoldStill();
      tensor.TakeFrozen(piece, blocks);
    }
    return WritePiece(*part, deletions ? *deletions : *part, partition, tensor, blocks);
  };
  for (int32_t partition = range.begin; partition < range.end; ++partition) {
    for (const TensorPtr& tensor : tensors_) {
      if (tensor->spec().is_table() == (partition == checkpoint::kDensePartition)) continue;
      if (tensor->spec().is_table()) {
        if (static_cast<const Table&>(*tensor).HasFrozen(partition)) {
          TK_RETURN_IF_ERROR(save_piece(*tensor, partition, partition));
        }
        continue;
      }
      for (const int64_t slice : dynamic_cast<const DenseTensor&>(*tensor).slices()) {
        TK_RETURN_IF_ERROR(save_piece(*tensor, partition, slice));
      }
    }
  }
  if (deletions) TK_RETURN_IF_ERROR(deletions->Close());
  return part->Close();
}

absl::Status FrozenVersion::SaveColdRange(checkpoint::ShardWriter::Save& save,
                                          checkpoint::PartitionRange range,
                                          const std::atomic<bool>& cancelled) const {
  const auto part = save.NewPart(NumberOf(kColdLayer, kind_));
  for (int32_t partition = range.begin; partition < range.end; ++partition) {
    for (const TensorPtr& tensor : tensors_) {
      const FrozenColdRows* const rows = ColdRowsOf(*tensor);
      if (cancelled) return GivenUp();
      if (rows == nullptr) continue;
      TK_RETURN_IF_ERROR(rows->Visit(partition, [&](int64_t id, std::span<const float> block) {
        return WriteBlock(*part, partition, *tensor, id, block);
      }));
    }
  }
  return part->Close();
}

}  // namespace tensorkeep::ps
