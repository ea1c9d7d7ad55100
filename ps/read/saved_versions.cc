#include "ps/read/saved_versions.h"

#include "core/floats.h"
#include "core/hash.h"
#include "ps/table/dense_tensor.h"

namespace tensorkeep::ps {
namespace {

constexpr size_t kOpenReaders = 3;

}  // namespace

absl::StatusOr<PullResult> SavedVersion::Pull(std::span<const ReadBlocks> wanted) const {
  const checkpoint::Manifest& manifest = reader_->manifest();
  const auto read = [&](size_t tensor, const std::vector<int64_t>& ids,
                        std::span<const uint64_t> /*stamps*/) -> absl::StatusOr<ReadBlocks> {
    const TensorSpec& spec = manifest.tensors[tensor].spec;
    ReadBlocks result;
    TK_ASSIGN_OR_RETURN(result.values, Read(spec, ids));
    if (spec.is_table()) return result;
    result.ids = base::Bytes::Own(ids);
    result.stamps.assign(ids.size(), DenseTensor::kOldStamp);
    return result;
  };
  return PullSaved(manifest, wanted, shard_, shard_count_, read);
}

absl::StatusOr<base::Bytes> SavedVersion::Read(const TensorSpec& spec,
                                               std::span<const int64_t> ids) const {
  FloatBuffer weights(BlockLayout(spec).TotalWidth(ids));
  TK_RETURN_IF_ERROR(reader_->ReadWeights(spec.name, ids, weights.span()));
  return std::move(weights).Share();
}

absl::StatusOr<ScanPage> SavedVersion::Scan(const TensorSpec& table, ScanCursor cursor,
                                            size_t limit) const {
  const checkpoint::PartitionRange own = checkpoint::PartitionRange::OfShard(shard_, shard_count_);
  if (cursor.partition < own.begin) cursor = {own.begin};
  ScanPage page{.version = reader_->manifest().version, .rows = {.tensor = table.name}};
  std::vector<int64_t> ids;
  std::vector<std::byte> weights;
  for (; cursor.partition < own.end && !page.next; cursor = {cursor.partition + 1}) {
    const auto add = [&](int64_t id, checkpoint::BlockBytes block) {
      if (id == cursor.after_id) return true;
      const checkpoint::BlockBytes row = block.first(table.elements() * sizeof(float));
      weights.insert(weights.end(), row.begin(), row.end());
      ids.push_back(id);
      if (ids.size() == limit) page.next = {cursor.partition, id};
      return !page.next;
    };
    TK_RETURN_IF_ERROR(reader_->VisitFrom(table.name, cursor.partition,
                                          cursor.after_id.value_or(checkpoint::kFirstId), add));
  }
  page.rows.ids = base::Bytes::Own(std::move(ids));
  page.rows.values = base::Bytes::Own(std::move(weights));
  return page;
}

absl::StatusOr<ShardDescription> SavedVersion::Describe(const std::string& tensor,
                                                        Detail detail) const {
  const checkpoint::Manifest& manifest = reader_->manifest();
  if (!tensor.empty()) TK_RETURN_IF_ERROR(manifest.FindTensor(tensor).status());
  ShardDescription description{.version = manifest.version};
  for (const checkpoint::SavedTensor& saved : manifest.tensors) {
    if (!tensor.empty() && saved.spec.name != tensor) continue;
    ShardDescription::Tensor& out = description.tensors.emplace_back(
        ShardDescription::Tensor{.spec = saved.spec, .steps = saved.step_count});
    if (detail == Detail::kCounts && manifest.settings.shard_count == shard_count_) {
      out.blocks = saved.blocks_per_shard[shard_];
    } else if (detail != Detail::kSpecs) {
      TK_RETURN_IF_ERROR(Tally(out));
    }
  }
  return description;
}

absl::Status SavedVersion::Tally(ShardDescription::Tensor& tensor) const {
  const TensorSpec& spec = tensor.spec;
  const BlockLayout layout(spec);
  const uint64_t name_hash = HashText(spec.name);
  const auto add = [&](int64_t id, checkpoint::BlockBytes block) {
    ++tensor.blocks;
    tensor.digest += BlockDigest(name_hash, id, block.first(layout.WidthOf(id) * sizeof(float)));
    return true;
  };
  if (!spec.is_table()) {
    for (const int64_t slice : layout.SlicesOf(shard_, shard_count_)) {
      TK_ASSIGN_OR_RETURN(const base::Bytes weights, Read(spec, {&slice, 1}));
      add(slice, weights.pieces().front().data);
    }
    return absl::OkStatus();
  }
  const checkpoint::PartitionRange own = checkpoint::PartitionRange::OfShard(shard_, shard_count_);
  for (int32_t partition = own.begin; partition < own.end; ++partition) {
    TK_RETURN_IF_ERROR(reader_->VisitFrom(spec.name, partition, checkpoint::kFirstId, add));
  }
  return absl::OkStatus();
}

absl::StatusOr<SavedVersion> SavedVersions::Open(Version version, const base::Deadline& deadline) {
  if (std::unique_lock lock(pending_mutex_);
      !deadline.Wait(settled_, lock, [&] { return pending_ != version; })) {
    return absl::DeadlineExceededError(
        absl::StrCat("version ", version, " is still being saved; allow a longer timeout"));
  }
  const std::lock_guard lock(readers_mutex_);
  for (const auto& reader : readers_) {
    if (reader->manifest().version != version) continue;
    if (absl::StatusOr<checkpoint::CheckpointPin> pin = reader->Pin(); pin.ok()) {
      return SavedVersion(reader, *std::move(pin), shard_, shard_count_);
    }
  }
  TK_ASSIGN_OR_RETURN(checkpoint::CheckpointPin pin, store_.Pin(version));
  TK_ASSIGN_OR_RETURN(std::shared_ptr<const checkpoint::CheckpointReader> reader,
                      checkpoint::CheckpointReader::Open(store_, version));
  readers_.push_front(reader);
  if (readers_.size() > kOpenReaders) readers_.pop_back();
  return SavedVersion(std::move(reader), std::move(pin), shard_, shard_count_);
}

void SavedVersions::SetPending(std::optional<Version> version) {
  const std::lock_guard lock(pending_mutex_);
  pending_ = version;
  settled_.notify_all();
}

void SavedVersions::CloseRemoved() {
  // Other shards hold pushes back meanwhile, so it does not wait for a checkpoint to open.
  const std::unique_lock lock(readers_mutex_, std::try_to_lock);
  if (lock) std::erase_if(readers_, [](const auto& reader) { return !reader->Pin().ok(); });
}

}  // namespace tensorkeep::ps
