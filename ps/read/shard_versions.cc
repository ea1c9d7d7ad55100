#include "ps/read/shard_versions.h"

#include <algorithm>
#include <utility>

#include "core/floats.h"
#include "proto/framing.h"
#include "ps/cache/cache_budget.h"
#include "ps/cache/model_cache.h"
#include "ps/table/dense_tensor.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

class LiveTensorView final : public TensorView {
 public:
  // Unless `rewind` is null, the weights are those from before the last step.
  LiveTensorView(const LiveModel& model, TensorPtr tensor, const PreviousVersion* rewind)
      : model_(model), tensor_(std::move(tensor)), rewind_(rewind) {}

  const TensorSpec& spec() const override { return tensor_->spec(); }

  absl::StatusOr<base::Bytes> Read(std::span<const int64_t> ids) const override {
    FloatBuffer weights(tensor_->layout().TotalWidth(ids));
    tensor_->Read(ids, weights.span());
    if (rewind_ != nullptr) rewind_->Rewind(*tensor_, ids, weights.span());
    return std::move(weights).Share();
  }

  uint64_t StampOf(int64_t slice) const override {
    if (rewind_ != nullptr) return kNoStamp;
    return dynamic_cast<const DenseTensor&>(*tensor_).StampOf(slice);
  }

  absl::StatusOr<ScannedRows> Scan(ScanCursor from, size_t limit) const override {
    const auto& table = dynamic_cast<const Table&>(*tensor_);
    const PartitionSet used = table.UsedPartitions();
    return ScanInMemory(*this, from, limit, [&](int32_t partition) {
      if (!used[partition]) return std::vector<int64_t>();
      return table.IdsOf(partition, partition == from.partition ? from.after_id : std::nullopt,
                         limit);
    });
  }

  RowSweep Sweep() const override {
    const auto& table = dynamic_cast<const Table&>(*tensor_);
    auto snapshot = std::make_shared<RowSnapshot>(table);
    if (rewind_ != nullptr) rewind_->Rewind(table, *snapshot);
    return [this, snapshot](int32_t partition, search::Rows& rows) {
      const LiveModel::Hold hold = model_.HoldStill();
      snapshot->Take(partition, rows);
      return model_.CheckNotStopped();
    };
  }

  absl::StatusOr<TensorSummary> Summarize(Detail detail) const override {
    return TensorSummary{spec(), tensor_->block_count(), tensor_->step_count(),
                         detail == Detail::kDigests ? tensor_->Digest() : 0};
  }

 private:
  const LiveModel& model_;
  const TensorPtr tensor_;
  const PreviousVersion* const rewind_;
};

// The live version, or the one before it. No update is applied until the view lets go.
class LiveView final : public ModelView {
 public:
  LiveView(const LiveModel& model, LiveModel::Hold hold, Version version)
      : model_(model), catalog_(model.catalog()), hold_(std::move(hold)), version_(version) {}

  Version version() const override { return version_; }
  bool is_on_disk() const override { return false; }
  Generations LiveGenerations() const override { return catalog_.generations(); }
  void LetGo() override { hold_.lock.unlock(); }

  std::vector<std::string> Names() const override {
    std::vector<std::string> names;
    for (const TensorPtr& tensor : catalog_.All()) names.push_back(tensor->spec().name);
    return names;
  }

  absl::StatusOr<std::unique_ptr<TensorView>> Find(
      const std::string& name, std::optional<Generation> generation) const override {
    TK_ASSIGN_OR_RETURN(TensorPtr tensor, catalog_.Find(name));
    if (generation && *generation < tensor->generation()) return Catalog::DroppedError(name);
    return std::make_unique<LiveTensorView>(model_, std::move(tensor),
                                            version_ < hold_.version ? hold_.previous : nullptr);
  }

 private:
  const LiveModel& model_;
  const Catalog& catalog_;
  LiveModel::Hold hold_;
  const Version version_;
};

}  // namespace

absl::StatusOr<VersionSource::Opened> ShardVersions::Open(ReadAt at, Purpose purpose, Check check,
                                                          const base::Deadline& deadline) {
  TK_RETURN_IF_ERROR(model_.CheckNotHandedOver());
  // A drop makes no version, so a checkpoint may have a table that the same live version has lost.
  const auto precedes_drop = [&] {
    return at.kind == ReadAt::Kind::kFixed && at.version <= model_.last_drop() && saved_ != nullptr;
  };
  // Without a hold, a view is good for the tensors' shapes, which never change.
  const absl::StatusOr<size_t> bytes = check(LiveView(model_, {}, 0));
  if (!bytes.ok() && !precedes_drop()) return bytes.status();

  // The version comes first, so that a read that waits for it keeps nobody from their replies.
  if (MayBeLive(at)) TK_RETURN_IF_ERROR(model_.Await(at.version, deadline));
  Opened opened;
  TK_ASSIGN_OR_RETURN(opened.share, replies_.Take(bytes.value_or(proto::kChunkBytes), deadline));

  // Training goes on with the live tables, even at a step that was saved before a drop.
  const bool trains = purpose == Purpose::kTrainingPull && bytes.ok();
  if (!trains && precedes_drop()) {
    opened.view = saved_->Open(at.version, deadline).value_or(nullptr);
    if (opened.view) return opened;
  }
  TK_RETURN_IF_ERROR(bytes.status());
  const bool can_rewind = purpose != Purpose::kScan && purpose != Purpose::kDescribe;
  TK_ASSIGN_OR_RETURN(opened.view, OpenLiveOrSaved(at, can_rewind, deadline));
  return opened;
}

absl::StatusOr<std::unique_ptr<ModelView>> ShardVersions::OpenLiveOrSaved(
    ReadAt at, bool can_rewind, const base::Deadline& deadline) {
  std::string live;
  if (MayBeLive(at)) {
    LiveModel::Hold hold = model_.HoldStill();
    const Version newest = hold.version;
    const Version oldest = can_rewind && hold.previous != nullptr ? newest - 1 : newest;
    const Version wanted = at.kind == ReadAt::Kind::kFixed ? at.version : newest;
    if (wanted >= oldest) {
      return std::make_unique<LiveView>(model_, std::move(hold), wanted);
    }
    live = absl::StrCat("memory holds ",
                        oldest < newest ? absl::StrCat("versions ", oldest, " and ") : "version ",
                        newest);
  } else {
    live = absl::StrCat("in async mode the live state, now at version ", model_.version(),
                        ", is read at a minimum version");
  }
  if (saved_ == nullptr) {
    return absl::NotFoundError(absl::StrCat("version ", at.version, " is not kept; ", live));
  }
  absl::StatusOr<std::unique_ptr<CheckpointView>> saved = saved_->Open(at.version, deadline);
  if (!absl::IsNotFound(saved.status())) return saved;
  return absl::NotFoundError(absl::StrCat(saved.status().message(), "; ", live));
}

bool ShardVersions::FetchColdRows(std::span<const ReadBlocks> wanted, ReadAt at, bool waits) {
  Prefetch rows(model_);
  const bool is_old = at.kind == ReadAt::Kind::kFixed && at.version + 1 < model_.version();
  if (!rows.is_needed() || !MayBeLive(at) || is_old) return false;
  if (!waits && model_.catalog().cache_budget()->disk().is_busy()) return true;
  for (const ReadBlocks& read : wanted) {
    const absl::StatusOr<TensorPtr> tensor = model_.catalog().Find(read.tensor);
    if (!tensor.ok() || !(*tensor)->spec().is_table()) continue;
    const auto ids =
        CheckIds((*tensor)->spec(), (*tensor)->layout(), read.ids, shard(), shard_count());
    if (ids.ok()) rows.Add(**tensor, *ids, /*is_pull=*/waits);
  }
  if (waits) rows.Await();
  return true;
}

checkpoint::CheckpointPin ShardVersions::Pin(ReadAt at) {
  if (at.kind != ReadAt::Kind::kFixed || saved_ == nullptr) return nullptr;
  return saved_->store().Pin(at.version).value_or(nullptr);  // The read reports what is wrong.
}

}  // namespace tensorkeep::ps
