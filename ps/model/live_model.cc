#include "ps/model/live_model.h"

#include <vector>

#include "base/parallel.h"
#include "ps/cache/model_cache.h"
#include "ps/table/table.h"

namespace tensorkeep::ps {
namespace {

void ApplyToTensor(const TensorUpdate& update, int64_t rate_divisor) {
  LocalTensor& tensor = *update.tensor;
  for (const TensorUpdate::Edit& edit : update.edits) {
    if (edit.kind == OperationKind::kPreset) tensor.Assign(edit.batch);
  }
  if (update.gradient) {
    const double rate = update.learning_rate.value_or(tensor.spec().optimizer.learning_rate);
    tensor.Step(*update.gradient, rate / static_cast<double>(rate_divisor), update.before_step);
  }
  for (const TensorUpdate::Edit& edit : update.edits) {
    if (edit.kind == OperationKind::kAssign) {
      tensor.Assign(edit.batch);
    } else if (edit.kind == OperationKind::kDelete) {
      dynamic_cast<Table&>(tensor).Delete(edit.batch.ids);
    }
  }
}

void ApplyToTensors(const NextVersion& next) {
  std::vector<const TensorUpdate*> parts;
  parts.reserve(next.update.size());
  for (const auto& [name, part] : next.update) parts.push_back(&part);
  base::ForEachTensor(parts.size(), SizeOf(next.update),
                      [&](size_t i) { ApplyToTensor(*parts[i], next.rate_divisor); });
}

absl::Status StoppingError() { return absl::UnavailableError("the shard is stopping"); }

}  // namespace

Version LiveModel::version() const {
  const base::MutexLock lock(mutex_);
  return version_;
}

void LiveModel::SetVersion(Version version) {
  const base::MutexLock lock(mutex_);
  version_ = version;
}

absl::Status LiveModel::Await(Version version, const base::Deadline& deadline) const {
  const base::MutexLock lock(mutex_);
  advanced_.Wait(mutex_, deadline, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return version_ >= version || stopped_;
  });
  if (version_ >= version) return absl::OkStatus();
  if (stopped_) return StoppingError();
  return absl::DeadlineExceededError(
      absl::StrCat("version ", version, " did not come in time: the shard is at version ", version_,
                   ". Check that the workers are pushing, or allow a longer timeout"));
}

LiveModel::Hold LiveModel::HoldStill() const {
  return Hold{base::ReaderHold(weights_mutex_), version(), previous_ ? &*previous_ : nullptr};
}

void LiveModel::Apply(std::span<NextVersion> versions,
                      const std::function<void()>& meanwhile) noexcept {
  AwaitRoomToCopy(versions);
  if (changed_rows_.covers_any()) changed_rows_.AwaitRoom();
  // Only this thread writes weights, so it may read them while readers carry on.
  std::optional<PreviousVersion> previous;
  if (versions.front().keeps_previous) previous.emplace(versions.front().update);
  Version number = version();
  const auto make_all = [&] {
    for (const NextVersion& next : versions) Make(++number, next, previous ? &*previous : nullptr);
  };
  {
    const base::WriterLock no_readers(weights_mutex_);
    if (meanwhile) {
      base::ParallelFor(2, 1, [&](size_t task, size_t) { task == 0 ? meanwhile() : make_all(); });
    } else {
      make_all();
    }
    std::swap(previous_, previous);  // The older one is freed once readers are in again.
    SetVersion(number);
  }
  advanced_.NotifyAll();
  for (const NextVersion& next : versions) {
    for (const auto& [name, part] : next.update) meter_.Measure(*part.tensor);
  }
  for (const Table* table : catalog_.bounded()) meter_.Measure(*table);
  ShrinkCaches(*this);
}

void LiveModel::Make(Version number, const NextVersion& next, PreviousVersion* previous) {
  for (Table* table : catalog_.bounded()) table->BeginVersion(number);
  ApplyToTensors(next);
  const bool moving = changed_rows_.covers_any();
  if (moving) NoteChangedRows(next.update);
  for (Table* table : catalog_.bounded()) {
    table->EndVersion([&](const Table& from, std::span<const int64_t> evicted) {
      if (previous != nullptr && &from == table) previous->KeepEvicted(*table, evicted);
      if (moving) changed_rows_.Note(catalog_.Find(table->spec().name).value(), evicted);
    });
  }
}

void LiveModel::NoteChangedRows(const ModelUpdate& update) {
  for (const auto& [name, part] : update) {
    const TensorPtr& tensor = part.tensor;
    if (!tensor->spec().is_table()) continue;
    part.ForEachBatch([&](const BlockBatch& batch) { changed_rows_.Note(tensor, batch.ids); });
  }
}

// While a version is frozen, a block is copied before it is overwritten.
void LiveModel::AwaitRoomToCopy(std::span<const NextVersion> versions) {
  size_t row_bytes = 0;
  size_t slice_bytes = 0;
  for (const NextVersion& next : versions) {
    for (const auto& [name, part] : next.update) {
      const LocalTensor& tensor = *part.tensor;
      part.ForEachBatch([&](const BlockBatch& batch) {
        (tensor.spec().is_table() ? row_bytes : slice_bytes) +=
            batch.ids.size() * tensor.block_memory();
      });
    }
  }
  if (row_bytes + slice_bytes > 0) freeze_budget_.AwaitRoom(row_bytes, slice_bytes);
}

void LiveModel::Drop(const std::string& name, Generation generation) {
  last_drop_ = version();
  TensorPtr dropped;  // Its memory is freed once readers have been let in again.
  const base::WriterLock no_readers(weights_mutex_);
  dropped = catalog_.Drop(name, generation);
  if (!dropped) return;
  if (previous_) previous_->Forget(*dropped);
  meter_.Forget(*dropped);
}

void LiveModel::ChangeInPlace(absl::FunctionRef<void()> change) {
  const base::WriterLock no_readers(weights_mutex_);
  change();
}

void LiveModel::Pack() {
  const base::WriterLock no_readers(weights_mutex_);
  for (const TensorPtr& tensor : catalog_.All()) {
    if (tensor->spec().is_table()) dynamic_cast<Table&>(*tensor).Pack();
  }
}

void LiveModel::StartAt(Version version, const Generations& generations) {
  for (const auto& [name, generation] : generations) catalog_.Drop(name, generation);
  if (!generations.empty()) last_drop_ = version - 1;
  SetVersion(version);
}

void LiveModel::ArriveAt(Version version) {
  if (!catalog_.generations().empty()) last_drop_ = version;
  SetVersion(version);
}

absl::Status LiveModel::CheckNotHandedOver() const {
  return handed_over_ ? absl::UnavailableError("the job is moving to other shards")
                      : absl::OkStatus();
}

void LiveModel::Stop() {
  const base::MutexLock lock(mutex_);
  stopped_ = true;
  advanced_.NotifyAll();
}

absl::Status LiveModel::CheckNotStopped() const {
  const base::MutexLock lock(mutex_);
  return stopped_ ? StoppingError() : absl::OkStatus();
}

}  // namespace tensorkeep::ps
