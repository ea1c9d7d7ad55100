#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "base/time.h"
#include "checkpoint/store/reader.h"
#include "ps/read/reads.h"

namespace tensorkeep::ps {

// One shard's part of a checkpoint, which may have any shard count. It is pinned while this lives.
class SavedVersion {
 public:
  SavedVersion(std::shared_ptr<const checkpoint::CheckpointReader> reader,
               checkpoint::CheckpointPin pin, int32_t shard, int32_t shard_count)
      : reader_(std::move(reader)),
        pin_(std::move(pin)),
        shard_(shard),
        shard_count_(shard_count) {}

  const checkpoint::CheckpointReader& reader() const { return *reader_; }

  absl::StatusOr<PullResult> Pull(std::span<const ReadBlocks> wanted) const;
  absl::StatusOr<ScanPage> Scan(const TensorSpec& table, ScanCursor cursor, size_t limit) const;
  absl::StatusOr<ShardDescription> Describe(const std::string& tensor, Detail detail) const;

 private:
  absl::StatusOr<base::Bytes> Read(const TensorSpec& spec, std::span<const int64_t> ids) const;
  absl::Status Tally(ShardDescription::Tensor& tensor) const;

  std::shared_ptr<const checkpoint::CheckpointReader> reader_;
  checkpoint::CheckpointPin pin_;
  int32_t shard_;
  int32_t shard_count_;
};

// Opens a job's checkpoints for one shard, and keeps the last few open. Thread-safe.
class SavedVersions {
 public:
  SavedVersions(checkpoint::CheckpointStore store, int32_t shard, int32_t shard_count)
      : store_(std::move(store)), shard_(shard), shard_count_(shard_count) {}

  // Waits for a version that is being saved. NOT_FOUND names the checkpoints that exist.
  absl::StatusOr<SavedVersion> Open(Version version, const base::Deadline& deadline);

  // From when a version is frozen until it is committed or given up; otherwise empty. It waits
  // for no file.
  void SetPending(std::optional<Version> version);

  // An open file keeps its disk space, which the next save may need.
  void CloseRemoved();

 private:
  const checkpoint::CheckpointStore store_;
  const int32_t shard_;
  const int32_t shard_count_;

  std::mutex pending_mutex_;
  std::condition_variable settled_;
  std::optional<Version> pending_;

  std::mutex readers_mutex_;  // Held while a checkpoint is opened.
  std::deque<std::shared_ptr<const checkpoint::CheckpointReader>> readers_;  // Newest first.
};

}  // namespace tensorkeep::ps
