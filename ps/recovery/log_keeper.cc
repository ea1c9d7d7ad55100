#include "ps/recovery/log_keeper.h"

#include <algorithm>
#include <vector>

#include "checkpoint/log/incarnation.h"

namespace tensorkeep::ps {
namespace {

constexpr uint64_t kLeastLogLimit = uint64_t{1} << 30;

}  // namespace

void LogKeeper::Keep(std::unique_ptr<checkpoint::UpdateLog> log, uint64_t limit) {
  log_ = std::move(log);
  limit_ = limit;
  limit_is_fixed_ = limit > 0;
  FitLimit();
}

void LogKeeper::AttachJournal() {
  model_.meter().ResetCounts();  // The predecessor has counted the pushes that were replayed.
  const base::MutexLock lock(order_.mutex);
  order_.journal.Attach(*log_);
}

absl::Status LogKeeper::Trim() {
  if (!log_) return absl::OkStatus();
  const checkpoint::LogPlace& place = log_->place();
  const base::MutexLock trimming(trim_mutex_);
  const uint64_t oldest_segment = log_->oldest_segment();
  std::optional<checkpoint::Manifest> newest;
  std::vector<uint64_t> bases;
  // Older segments serve point-in-time restore, which needs versions that agree on all shards.
  const auto wants_more = [&] {
    return order_.versions_agree && bases.back() > oldest_segment &&
           std::ssize(bases) != newest->keep;
  };
  const auto note = [&](const checkpoint::Manifest& manifest) ABSL_EXCLUSIVE_LOCKS_REQUIRED(
                        trim_mutex_) {
    if (!newest) newest = manifest;
    bases.push_back(checkpoint::SegmentAfter(manifest, place.shard));
    return base_segments_.insert_or_assign(manifest.version, bases.back()).second && wants_more();
  };
  TK_RETURN_IF_ERROR(checkpoint::ForEachBase(place.store, place.incarnation, note));
  if (!newest) return absl::OkStatus();
  auto older = base_segments_.upper_bound(newest->version);
  for (bases.clear(); older != base_segments_.begin() && (bases.empty() || wants_more());) {
    bases.push_back((--older)->second);
  }
  base_segments_.erase(base_segments_.begin(), older);
  if (wants_more()) bases.push_back(checkpoint::kFirstSegment);

  // The master may have died between naming the manifest and syncing that name.
  TK_RETURN_IF_ERROR(place.store.fs().Sync(place.store.VersionDir(newest->version)));
  FitLimit();
  TK_RETURN_IF_ERROR(log_->Trim(bases, limit_));
  const base::MutexLock lock(order_.mutex);
  for (const checkpoint::SavedTensor& tensor : newest->tensors) {
    const std::string& name = tensor.spec.name;
    order_.declarations.Confirm(name, GenerationIn(newest->generations, name));
  }
  return absl::OkStatus();
}

void LogKeeper::FitLimit() {
  if (limit_is_fixed_) return;
  const LiveModel::Hold no_writes = model_.HoldStill();
  uint64_t size = 0;
  for (const TensorPtr& tensor : model_.catalog().All()) {
    size += tensor->blocks_in_memory() * tensor->block_floats() * sizeof(float);
  }
  limit_ = std::max(kLeastLogLimit, 2 * size);
}

absl::Status LogKeeper::Watch() {
  if (!log_) return absl::OkStatus();
  if (trim_is_due_.exchange(false)) TK_RETURN_IF_ERROR(Trim());
  if (log_->needed_bytes() > kLeastLogLimit / 2) FitLimit();
  return log_->CheckFiles();
}

void LogKeeper::Evict() {
  if (log_) log_->EvictWritten();
}

bool LogKeeper::WantsCheckpoint() const {
  return log_ && (log_->has_gap() || log_->needed_bytes() >= limit_);
}

std::optional<ShardStats::Log> LogKeeper::Stats() const {
  if (!log_) return std::nullopt;
  return ShardStats::Log{.bytes = log_->needed_bytes(), .limit = limit_};
}

absl::Status LogKeeper::Close() {
  const base::MutexLock lock(order_.mutex);
  return log_ ? log_->Close() : absl::OkStatus();
}

}  // namespace tensorkeep::ps
