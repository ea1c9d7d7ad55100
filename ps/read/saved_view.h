#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "base/mutex.h"
#include "checkpoint/blocks/reader.h"
#include "checkpoint/store/store.h"
#include "ps/read/view.h"

namespace tensorkeep::ps {

// Opens one shard's part of a job's checkpoints, which may have any shard count, and keeps the last
// few open. Thread-safe.
class SavedVersions {
 public:
  SavedVersions(checkpoint::CheckpointStore store, int32_t shard, int32_t shard_count)
      : store_(std::move(store)), shard_(shard), shard_count_(shard_count) {}

  const checkpoint::CheckpointStore& store() const { return store_; }

  // The view reads from disk, and pins its checkpoint. Waits for a version that is being saved.
  // NOT_FOUND names the checkpoints that exist.
  absl::StatusOr<std::unique_ptr<CheckpointView>> Open(Version version,
                                                       const base::Deadline& deadline);

  // A version is pending from its freeze until it is committed or given up. Waits for no file.
  void SetPending(std::optional<Version> version);

  // Closes the checkpoints that have been removed, whose disk space the next save may need.
  void CloseRemoved();

 private:
  absl::Status AwaitSave(Version version, const base::Deadline& deadline);

  const checkpoint::CheckpointStore store_;
  const int32_t shard_;
  const int32_t shard_count_;

  base::Mutex pending_mutex_;
  base::CondVar pending_changed_;
  std::optional<Version> pending_ ABSL_GUARDED_BY(pending_mutex_);

  base::Mutex readers_mutex_;  // Held while a checkpoint is opened.
  // Newest first.
  std::deque<std::shared_ptr<const checkpoint::CheckpointReader>> readers_
      ABSL_GUARDED_BY(readers_mutex_);
};

}  // namespace tensorkeep::ps
