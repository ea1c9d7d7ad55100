#include "serving/loading.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>

#include "base/system.h"
#include "base/text.h"
#include "checkpoint/blocks/increments.h"
#include "checkpoint/tools/walk.h"
#include "ps/snapshot/io_threads.h"

namespace tensorkeep::serving {
namespace {

// The next snapshot, while it is being read. Unless it is committed, it leaves no trace in the
// tables that it shares.
class NextSnapshot {
 public:
  NextSnapshot(const checkpoint::CheckpointReader& reader, const Snapshot* before,
               ps::BucketPool& pool, std::stop_token stop)
      : reader_(reader), before_(before), stop_(std::move(stop)), next_{reader.manifest()} {
    for (const checkpoint::SavedTensor& saved : next_.manifest.tensors) {
      layouts_.emplace_back(saved.spec);
      next_.tensors.push_back(StartFromBefore(saved.spec, pool));
    }
  }
  NextSnapshot(const NextSnapshot&) = delete;
  NextSnapshot& operator=(const NextSnapshot&) = delete;

  ~NextSnapshot() {
    for (const Snapshot::Tensor& tensor : next_.tensors) {
      if (tensor.table) tensor.table->DropOther();
    }
  }

  // Reads a shard's increments, if they lead from the earlier snapshot to this. False if not.
  absl::StatusOr<bool> ReadIncrements(const checkpoint::CheckpointStore& store, int32_t shard) {
    if (before_ == nullptr || before_->manifest.settings.shard_count != shard_count()) return false;
    const auto files =
        checkpoint::AddedFiles(before_->manifest.shards[shard], next_.manifest.shards[shard]);
    if (!files) return false;
    TK_RETURN_IF_ERROR(LoadBlocks(checkpoint::PartitionRange::OfShard(shard, shard_count()),
                                  /*whole=*/false, [&](Visitor visit) {
                                    return checkpoint::VisitAddedFiles(store, next_.manifest, shard,
                                                                       *files, visit);
                                  }));
    return true;
  }

  absl::Status ReadWhole(int32_t shard) {
    for (size_t tensor = 0; tensor < layouts_.size(); ++tensor) {
      const std::vector<int64_t> slices = layouts_[tensor].SlicesOf(shard, shard_count());
      for (const int64_t& id : slices) {
        TK_RETURN_IF_ERROR(CheckNotStopped());
        TK_RETURN_IF_ERROR(reader_.Lookup(
            next_.manifest.tensors[tensor].spec.name, {&id, 1},
            [&](size_t, checkpoint::BlockBytes bytes) { LoadSlice(tensor, id, bytes); }));
      }
    }
    const auto ranges = ps::Split(checkpoint::PartitionRange::OfShard(shard, shard_count()),
                                  4 * ps::IoThreadCount());
    return ps::ForEachRange(ranges, [&](checkpoint::PartitionRange range) {
      return LoadBlocks(range, /*whole=*/true,
                        [&](Visitor visit) { return reader_.Visit(range, visit).status(); });
    });
  }

  // DATA_LOSS unless each tensor has as many blocks as the manifest lists.
  absl::Status CheckCounts() const {
    checkpoint::BlockCounts counts;
    for (const auto& [table, revision, slices] : next_.tensors) {
      counts.push_back(table ? table->loaded_size()
                             : std::ssize(slices) - std::ranges::count(slices, nullptr));
    }
    return reader_.CheckCounts(counts);
  }

  absl::StatusOr<LoadedSnapshot> Commit() {
    // Files are opened by name, and a rollback ignores pins and may save the same version again.
    // It removes the manifest first, so if that is still there, all that was read belongs to it.
    TK_RETURN_IF_ERROR(reader_.Pin().status());
    for (Snapshot::Tensor& tensor : next_.tensors) {
      if (tensor.table) tensor.revision = tensor.table->Commit();
    }
    const MoveReport report{next_.manifest.version, blocks_read_, blocks_changed_, rows_removed_};
    return LoadedSnapshot{std::exchange(next_, {}), report};
  }

 private:
  using Visitor = checkpoint::CheckpointReader::Visitor;

  int32_t shard_count() const { return next_.manifest.settings.shard_count; }

  absl::Status CheckNotStopped() const {
    return stop_.stop_requested() ? absl::CancelledError("interrupted") : absl::OkStatus();
  }

  Snapshot::Tensor StartFromBefore(const TensorSpec& spec, ps::BucketPool& pool) const {
    if (before_ != nullptr) {
      if (const absl::StatusOr<size_t> index = before_->manifest.FindTensor(spec.name);
          index.ok()) {
        const TensorSpec& earlier = before_->manifest.tensors[*index].spec;
        if (checkpoint::SameLayout(earlier, spec) && earlier.storage == spec.storage) {
          return before_->tensors[*index];
        }
      }
    }
    Snapshot::Tensor fresh;
    if (spec.is_table()) {
      fresh.table = std::make_shared<ServedTable>(spec.elements(), spec.storage, pool);
    }
    fresh.slices.resize(BlockLayout(spec).slice_count());
    return fresh;
  }

  void LoadSlice(size_t tensor, int64_t id, checkpoint::BlockBytes block) {
    ++blocks_read_;
    const checkpoint::BlockBytes weights = checkpoint::WeightsOf(layouts_[tensor], id, block);
    std::shared_ptr<const Snapshot::Slice>& slice = next_.tensors[tensor].slices[id];
    if (slice && checkpoint::SameBytes(std::as_bytes(std::span(slice->weights)), weights)) return;
    Snapshot::Slice changed{std::vector<float>(layouts_[tensor].WidthOf(id)), base::RandomId()};
    std::memcpy(changed.weights.data(), weights.data(), weights.size());
    slice = std::make_shared<const Snapshot::Slice>(std::move(changed));
    ++blocks_changed_;
  }

  // Loads what `walk` visits, in block order, holding one partition at a time.
  absl::Status LoadBlocks(checkpoint::PartitionRange range, bool whole,
                          absl::FunctionRef<absl::Status(Visitor)> walk) {
    std::vector<ServedTable::Rows> gathered(layouts_.size());
    int32_t partition = range.begin;
    const auto load_before = [&](int32_t end) {
      for (; partition < end; ++partition) LoadPartition(partition, gathered, whole);
    };
    TK_RETURN_IF_ERROR(walk([&](const checkpoint::StoredBlock& block) {
      if (block.partition == checkpoint::kDensePartition) {
        LoadSlice(block.tensor, block.id, block.bytes);
      } else {
        load_before(block.partition);
        Gather(block, gathered[block.tensor]);
      }
      return CheckNotStopped();
    }));
    load_before(range.end);
    return absl::OkStatus();
  }

  void Gather(const checkpoint::StoredBlock& block, ServedTable::Rows& rows) const {
    if (block.bytes.empty()) return rows.deleted.push_back(block.id);
    const size_t width = layouts_[block.tensor].width();
    rows.ids.push_back(block.id);
    rows.weights.resize(rows.weights.size() + width);
    std::memcpy(&rows.weights[rows.weights.size() - width], block.bytes.data(),
                width * sizeof(float));
  }

  // Empties `gathered`.
  void LoadPartition(int32_t partition, std::span<ServedTable::Rows> gathered, bool whole) {
    for (size_t tensor = 0; tensor < gathered.size(); ++tensor) {
      ServedTable::Rows& rows = gathered[tensor];
      const int64_t read = std::ssize(rows.ids) + std::ssize(rows.deleted);
      ServedTable* const table = next_.tensors[tensor].table.get();
      if (table == nullptr || (read == 0 && !whole)) continue;
      const auto [written, removed] = table->Load(partition, rows, whole);
      blocks_read_ += read;
      blocks_changed_ += written;
      rows_removed_ += removed;
      rows.ids.clear();
      rows.weights.clear();
      rows.deleted.clear();
    }
  }

  const checkpoint::CheckpointReader& reader_;
  const Snapshot* const before_;
  const std::stop_token stop_;
  Snapshot next_;
  std::vector<BlockLayout> layouts_;  // By tensor.
  std::atomic<int64_t> blocks_read_ = 0;
  std::atomic<int64_t> blocks_changed_ = 0;
  std::atomic<int64_t> rows_removed_ = 0;
};

absl::Status CheckTablesFit(const checkpoint::Manifest& manifest) {
  for (const checkpoint::SavedTensor& tensor : manifest.tensors) {
    if (tensor.blocks() <= ServedTable::kMaxRows) continue;
    return absl::ResourceExhaustedError(
        absl::StrCat(base::Quote(tensor.spec.name), " has ", tensor.blocks(),
                     " rows, and one server holds up to ", ServedTable::kMaxRows,
                     "; read it from the job's shards"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LoadedSnapshot> LoadSnapshot(const checkpoint::CheckpointStore& store,
                                            const checkpoint::CheckpointReader& reader,
                                            const Snapshot* before, ps::BucketPool& pool,
                                            const std::stop_token& stop) {
  TK_RETURN_IF_ERROR(CheckTablesFit(reader.manifest()));
  // Increments leave out a deletion that a merge has dropped, and the blocks of a tensor that an
  // earlier save wrote but did not list. Either shows in the counts, and then all is read.
  for (bool use_increments = true;; use_increments = false) {
    NextSnapshot next(reader, before, pool, stop);
    bool all_whole = true;
    for (int32_t shard = 0; shard < reader.manifest().settings.shard_count; ++shard) {
      TK_ASSIGN_OR_RETURN(const bool done,
                          use_increments ? next.ReadIncrements(store, shard) : false);
      if (!done) TK_RETURN_IF_ERROR(next.ReadWhole(shard));
      all_whole = all_whole && !done;
    }
    absl::Status counts = next.CheckCounts();
    if (counts.ok()) return next.Commit();
    if (all_whole) return counts;
  }
}

}  // namespace tensorkeep::serving
