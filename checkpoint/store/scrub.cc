#include "checkpoint/store/scrub.h"

#include <absl/time/clock.h>

#include <algorithm>

#include "checkpoint/blocks/database.h"

namespace tensorkeep::checkpoint {

std::filesystem::path CorruptNotesDir(const CheckpointStore& store) {
  return store.job_dir() / "corrupt";
}

void NoteCorrupt(const CheckpointStore& store, const SavedFile& file) {
  if (!store.fs().MakeDirectory(CorruptNotesDir(store)).ok()) return;
  Touch(store.fs(), CorruptNotesDir(store) / PoolName(file)).IgnoreError();
}

void RemoveCorruptNote(const CheckpointStore& store, const SavedFile& file) {
  store.fs().Remove(CorruptNotesDir(store) / PoolName(file)).IgnoreError();
}

CorruptNotes::CorruptNotes(const CheckpointStore& store)
    : names_(store.fs().List(CorruptNotesDir(store)).value_or(std::vector<std::string>())) {}

bool CorruptNotes::Has(const SavedFile& file) const {
  return !names_.empty() && std::ranges::binary_search(names_, PoolName(file));
}

absl::Status ReadBack(const CheckpointStore& store, const std::filesystem::path& path,
                      const SavedFile& file) {
  absl::Status verified = VerifySst(store.fs(), path);
  if (absl::IsDataLoss(verified)) NoteCorrupt(store, file);
  return verified;
}

absl::Status ReadBack(const CheckpointStore& store, const Manifest& manifest,
                      absl::FunctionRef<bool(const SavedFile&)> wanted,
                      const std::stop_token& stop) {
  absl::Status status;
  for (int32_t shard = 0; shard < std::ssize(manifest.shards); ++shard) {
    for (const SavedFile& file : manifest.shards[shard].files) {
      if (stop.stop_requested()) return absl::CancelledError("stopped reading a checkpoint back");
      if (!IsSst(file.name) || !wanted(file)) continue;
      status.Update(ReadBack(store, store.ShardDir(manifest.version, shard) / file.name, file));
    }
  }
  return status;
}

absl::Status Scrubber::Scrub(std::span<const SavedFile> files,
                             absl::FunctionRef<absl::Status(const SavedFile&)> read) {
  constexpr uint64_t kBytesForEachCheckpoint = 8 << 20;
  constexpr uint64_t kMostBytesAtOnce = 256 << 20;
  // A shard scrubs within a call that has a deadline.
  const absl::Time deadline = absl::Now() + absl::Seconds(5);
  allowance_ = std::min(allowance_ + kBytesForEachCheckpoint, kMostBytesAtOnce);
  for (size_t seen = 0; seen < files.size(); ++seen) {
    next_ %= files.size();
    const SavedFile& file = files[next_];
    const uint64_t cost = IsSst(file.name) ? std::min(file.size, kMostBytesAtOnce) : 0;
    if (cost > allowance_ || absl::Now() > deadline) return absl::OkStatus();
    allowance_ -= cost;
    ++next_;
    if (IsSst(file.name)) TK_RETURN_IF_ERROR(read(file));
  }
  allowance_ = 0;
  return absl::OkStatus();
}

}  // namespace tensorkeep::checkpoint
