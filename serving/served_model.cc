#include "serving/served_model.h"

#include <utility>

#include "checkpoint/tools/walk.h"
#include "core/hash.h"

namespace tensorkeep::serving {
namespace {

// A server is the only shard of all that it reads.
std::shared_ptr<ps::SavedVersions> AsOneShard(const checkpoint::CheckpointStore& store) {
  return std::make_shared<ps::SavedVersions>(store, /*shard=*/0, /*shard_count=*/1);
}

uint64_t WeightBytes(const checkpoint::SavedTensor& tensor) {
  const TensorSpec& spec = tensor.spec;
  const auto rows = static_cast<uint64_t>(spec.is_table() ? tensor.blocks() : 1);
  return rows * spec.elements() * BytesPerValue(spec.storage);
}

uint64_t MemoryOf(const checkpoint::Manifest& manifest) {
  constexpr uint64_t kBytesInTheIndex = 20;
  uint64_t bytes = 0;
  for (const checkpoint::SavedTensor& tensor : manifest.tensors) {
    bytes += WeightBytes(tensor) + (tensor.blocks() * kBytesInTheIndex);
  }
  return bytes;
}

}  // namespace

CheckpointId CheckpointId::Of(const checkpoint::Manifest& manifest) {
  uint64_t fingerprint = 0;
  for (const checkpoint::ShardFiles& shard : manifest.shards) {
    for (const checkpoint::SavedFile& file : shard.files)
      fingerprint = HashCombine(fingerprint, file.checksum);
  }
  return {manifest.version, fingerprint};
}

ServedModel::ServedModel(checkpoint::CheckpointStore store, bool follows, uint64_t memory_budget)
    : store_(std::move(store)),
      follows_(follows),
      memory_budget_(memory_budget),
      saved_(AsOneShard(store_)) {}

absl::StatusOr<MoveReport> ServedModel::MoveTo(Version version, const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(checkpoint::PinnedReader pinned,
                      checkpoint::PinnedReader::Open(store_, version));
  const Snapshot* const before = DropPrevious();
  LoadedSnapshot loaded = {{pinned.reader->manifest()}, {.version = version, .is_on_disk = true}};
  if (MemoryOf(loaded.snapshot.manifest) <= memory_budget_ / 3 * 2) {
    TK_ASSIGN_OR_RETURN(loaded, LoadSnapshot(store_, *pinned.reader, before, index_memory_, stop));
  }
  auto next = std::make_unique<const Resident>(std::move(loaded.snapshot));
  // What these replace is freed after the lock. Open files would hold a pruned checkpoint's space.
  std::shared_ptr<const checkpoint::FileLock> pin = std::move(pinned.pin);
  std::shared_ptr<ps::SavedVersions> saved = AsOneShard(store_);
  const base::MutexLock lock(mutex_);
  previous_ = std::exchange(current_, std::move(next));
  current_pin_.swap(pin);
  saved_.swap(saved);
  moved_.NotifyAll();
  return loaded.report;
}

const Snapshot* ServedModel::DropPrevious() {
  std::unique_ptr<const Resident> previous;
  const Snapshot* current = nullptr;  // Only the thread that moves replaces it.
  {
    const base::MutexLock lock(mutex_);
    previous = std::move(previous_);
    if (current_ && !current_->is_on_disk()) current = &current_->snapshot;
  }
  if (!previous) return current;
  const base::WriterLock no_reads(previous->in_use);
  if (current == nullptr) return current;
  for (const Snapshot::Tensor& tensor : current->tensors) {
    if (tensor.table) tensor.table->DropOther();
  }
  return current;
}

std::optional<Bookmark> ServedModel::Current() const {
  const base::MutexLock lock(mutex_);
  if (!current_) return std::nullopt;
  return Bookmark{current_->id, current_pin_};
}

std::optional<ps::ShardStats> ServedModel::Stats() const {
  const base::MutexLock lock(mutex_);
  if (!current_) return std::nullopt;
  ps::ShardStats stats{.version = current_->id.version, .rows_pulled = rows_pulled_};
  for (const checkpoint::SavedTensor& tensor : current_->snapshot.manifest.tensors) {
    const TensorSpec& spec = tensor.spec;
    stats.tensors.push_back({spec.name, spec.is_table(), static_cast<uint64_t>(tensor.blocks()),
                             current_->is_on_disk() ? 0 : WeightBytes(tensor)});
  }
  return stats;
}

absl::StatusOr<Bookmark> ServedModel::Choose(ReadAt at, const base::Deadline& deadline) const {
  if (at.kind == ReadAt::Kind::kFixed) {
    std::optional<Bookmark> current = Current();
    if (current && current->id.version == at.version) return *std::move(current);
    TK_ASSIGN_OR_RETURN(const auto saved, OpenSaved(at.version, deadline));
    return Recall(CheckpointId::Of(saved->manifest()));
  }
  const base::MutexLock lock(mutex_);
  const auto reached = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return current_ && current_->id.version >= at.version;
  };
  const bool in_time = moved_.Wait(mutex_, deadline, [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return stopped_ || reached() || (current_ && !follows_);
  });
  if (reached()) return Bookmark{current_->id, current_pin_};
  if (stopped_) return absl::UnavailableError("the server is stopping");
  if (!current_) {
    return absl::DeadlineExceededError(
        "the server has loaded no checkpoint yet; allow a longer timeout, or see what it prints");
  }
  const std::string behind =
      absl::StrCat("version ", at.version, " or later was asked for, and the server is at version ",
                   current_->id.version);
  if (in_time) return absl::FailedPreconditionError(behind + " for good; start it with --follow");
  return absl::DeadlineExceededError(behind + "; it moves only when the job takes a checkpoint");
}

Bookmark ServedModel::Recall(CheckpointId id) const {
  absl::StatusOr<checkpoint::CheckpointPin> pin = store_.Pin(id.version);
  return {id, pin.ok() ? *std::move(pin) : nullptr};  // Open reports what is wrong.
}

absl::StatusOr<std::unique_ptr<ps::CheckpointView>> ServedModel::Open(
    const Bookmark& bookmark, const base::Deadline& deadline) const {
  {
    const base::MutexLock lock(mutex_);
    for (const Resident* resident : {current_.get(), previous_.get()}) {
      if (resident == nullptr || resident->id != bookmark.id || resident->is_on_disk()) continue;
      return ViewOf(resident->snapshot, base::ReaderHold(resident->in_use));
    }
  }
  absl::StatusOr<std::unique_ptr<ps::CheckpointView>> saved =
      OpenSaved(bookmark.id.version, deadline);
  if (saved.ok() && CheckpointId::Of((*saved)->manifest()) == bookmark.id) return saved;
  if (!absl::IsNotFound(saved.status())) TK_RETURN_IF_ERROR(saved.status());
  return absl::NotFoundError(
      absl::StrCat("this call began on version ", bookmark.id.version,
                   ", which the job has since pruned or rolled back; read again from the start"));
}

absl::StatusOr<std::unique_ptr<ps::CheckpointView>> ServedModel::OpenSaved(
    Version version, const base::Deadline& deadline) const {
  std::shared_ptr<ps::SavedVersions> saved;
  {
    const base::MutexLock lock(mutex_);
    saved = saved_;
  }
  return saved->Open(version, deadline);
}

void ServedModel::Stop() {
  const base::MutexLock lock(mutex_);
  stopped_ = true;
  moved_.NotifyAll();
}

}  // namespace tensorkeep::serving
