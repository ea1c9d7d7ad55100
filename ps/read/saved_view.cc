#include "ps/read/saved_view.h"

#include <utility>
#include <vector>

#include "core/floats.h"
#include "core/hash.h"

namespace tensorkeep::ps {
namespace {

using checkpoint::BlockBytes;
using checkpoint::CheckpointReader;

class SavedTensorView final : public TensorView {
 public:
  SavedTensorView(const CheckpointReader& reader, size_t index, int32_t shard, int32_t shard_count)
      : reader_(reader),
        saved_(reader.manifest().tensors[index]),
        layout_(saved_.spec),
        shard_(shard),
        shard_count_(shard_count),
        partitions_(checkpoint::PartitionRange::OfShard(shard, shard_count)) {}

  const TensorSpec& spec() const override { return saved_.spec; }
  uint64_t StampOf(int64_t /*slice*/) const override { return kNoStamp; }

  absl::StatusOr<base::Bytes> Read(std::span<const int64_t> ids) const override {
    FloatBuffer weights(layout_.TotalWidth(ids));
    TK_RETURN_IF_ERROR(reader_.ReadWeights(spec().name, ids, weights.span()));
    return std::move(weights).Share();
  }

  absl::StatusOr<ScannedRows> Scan(ScanCursor from, size_t limit) const override {
    if (from.partition < partitions_.begin) from = {partitions_.begin};
    ScannedRows rows;
    std::vector<std::byte> weights;
    const auto add = [&](int64_t id, BlockBytes block) {
      if (id == from.after_id) return true;
      const BlockBytes row = WeightsOf(id, block);
      weights.insert(weights.end(), row.begin(), row.end());
      rows.ids.push_back(id);
      if (rows.ids.size() == limit) rows.next = {from.partition, id};
      return !rows.next;
    };
    for (; from.partition < partitions_.end && !rows.next; from = {from.partition + 1}) {
      TK_RETURN_IF_ERROR(reader_.VisitFrom(spec().name, from.partition,
                                           from.after_id.value_or(checkpoint::kFirstId), add));
    }
    rows.values = base::Bytes::Own(std::move(weights));
    return rows;
  }

  RowSweep Sweep() const override {
    return [this](int32_t partition, search::Rows& rows) {
      rows.ids.clear();
      rows.weights.clear();
      if (partition < partitions_.begin || partition >= partitions_.end) return absl::OkStatus();
      const size_t width = spec().elements();
      const auto take = [&](int64_t id, checkpoint::BlockBytes block) {
        CopyFloats(rows.Add(id, width), block.data(), width);
        return true;
      };
      return reader_.VisitFrom(spec().name, partition, checkpoint::kFirstId, take);
    };
  }

  absl::StatusOr<TensorSummary> Summarize(Detail detail) const override {
    TensorSummary summary{.spec = spec(), .steps = saved_.step_count};
    // The manifest counts blocks by the shard that saved them.
    if (detail != Detail::kDigests && shard_count_ == 1) {
      summary.blocks = saved_.blocks();
    } else if (detail != Detail::kDigests && std::ssize(saved_.blocks_per_shard) == shard_count_) {
      summary.blocks = saved_.blocks_per_shard[shard_];
    } else if (detail != Detail::kSpecs) {
      TK_RETURN_IF_ERROR(Tally(summary));
    }
    return summary;
  }

 private:
  BlockBytes WeightsOf(int64_t id, BlockBytes block) const {
    return block.first(layout_.WidthOf(id) * sizeof(float));
  }

  // Reads every block, to count and hash them.
  absl::Status Tally(TensorSummary& summary) const {
    const uint64_t name_hash = HashText(spec().name);
    const auto add = [&](int64_t id, BlockBytes block) {
      ++summary.blocks;
      summary.digest += BlockDigest(name_hash, id, WeightsOf(id, block));
      return true;
    };
    for (const int64_t slice : layout_.SlicesOf(shard_, shard_count_)) {
      TK_ASSIGN_OR_RETURN(const base::Bytes weights, Read({&slice, 1}));
      add(slice, weights.pieces().front().data);
    }
    if (!spec().is_table()) return absl::OkStatus();
    for (int32_t partition = partitions_.begin; partition < partitions_.end; ++partition) {
      TK_RETURN_IF_ERROR(reader_.VisitFrom(spec().name, partition, checkpoint::kFirstId, add));
    }
    return absl::OkStatus();
  }

  const CheckpointReader& reader_;
  const checkpoint::SavedTensor& saved_;
  const BlockLayout layout_;
  const int32_t shard_;
  const int32_t shard_count_;
  const checkpoint::PartitionRange partitions_;
};

class SavedView final : public CheckpointView {
 public:
  SavedView(std::shared_ptr<const CheckpointReader> reader, checkpoint::CheckpointPin pin,
            int32_t shard, int32_t shard_count)
      : reader_(std::move(reader)),
        pin_(std::move(pin)),
        shard_(shard),
        shard_count_(shard_count) {}

  const checkpoint::Manifest& manifest() const override { return reader_->manifest(); }
  bool is_on_disk() const override { return true; }

 private:
  std::unique_ptr<TensorView> TensorAt(size_t index) const override {
    return std::make_unique<SavedTensorView>(*reader_, index, shard_, shard_count_);
  }

  const std::shared_ptr<const CheckpointReader> reader_;
  const checkpoint::CheckpointPin pin_;
  const int32_t shard_;
  const int32_t shard_count_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<CheckpointView>> SavedVersions::Open(
    Version version, const base::Deadline& deadline) {
  constexpr size_t kOpenReaders = 3;
  TK_RETURN_IF_ERROR(AwaitSave(version, deadline));
  const base::MutexLock lock(readers_mutex_);
  for (const auto& reader : readers_) {
    if (reader->manifest().version != version) continue;
    if (absl::StatusOr<checkpoint::CheckpointPin> pin = reader->Pin(); pin.ok()) {
      return std::make_unique<SavedView>(reader, *std::move(pin), shard_, shard_count_);
    }
  }
  TK_ASSIGN_OR_RETURN(checkpoint::CheckpointPin pin, store_.Pin(version));
  TK_ASSIGN_OR_RETURN(std::shared_ptr<const CheckpointReader> reader,
                      CheckpointReader::Open(store_, version));
  readers_.push_front(reader);
  if (readers_.size() > kOpenReaders) readers_.pop_back();
  return std::make_unique<SavedView>(std::move(reader), std::move(pin), shard_, shard_count_);
}

absl::Status SavedVersions::AwaitSave(Version version, const base::Deadline& deadline) {
  const base::MutexLock lock(pending_mutex_);
  const auto saved = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(pending_mutex_) {
    return pending_ != version;
  };
  if (pending_changed_.Wait(pending_mutex_, deadline, saved)) return absl::OkStatus();
  return absl::DeadlineExceededError(
      absl::StrCat("version ", version, " is still being saved; allow a longer timeout"));
}

void SavedVersions::SetPending(std::optional<Version> version) {
  const base::MutexLock lock(pending_mutex_);
  pending_ = version;
  pending_changed_.NotifyAll();
}

void SavedVersions::CloseRemoved() {
  // Other shards hold pushes back meanwhile, so it does not wait for a checkpoint to open.
  if (!readers_mutex_.try_lock()) return;
  std::erase_if(readers_, [](const auto& reader) { return !reader->Pin().ok(); });
  readers_mutex_.unlock();
}

}  // namespace tensorkeep::ps
