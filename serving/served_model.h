#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>

#include "base/mutex.h"
#include "base/time.h"
#include "checkpoint/store/store.h"
#include "ps/read/saved_view.h"
#include "ps/shard_stats.h"
#include "ps/table/bucket_pool.h"
#include "serving/loading.h"
#include "serving/snapshot.h"
#include "tensorkeep/status.h"

namespace tensorkeep::serving {

// Names one checkpoint. A version alone does not, as a rollback repeats them.
struct CheckpointId {
  static CheckpointId Of(const checkpoint::Manifest& manifest);

  Version version = 0;
  uint64_t fingerprint = 0;

  bool operator==(const CheckpointId&) const = default;
};

// The checkpoint that a call reads. It holds no memory, so a stalled caller costs none.
struct Bookmark {
  CheckpointId id;
  std::shared_ptr<const checkpoint::FileLock> pin;  // May be null.
};

// What a server holds of a job: the checkpoint that it serves, which it pins, and the one before,
// for the calls that began on that. It reads any other from disk. It writes nothing in the job
// directory. One thread at a time may move it; the rest is thread-safe.
class ServedModel {
 public:
  // Only a model that `follows` waits for a version later than its own. A checkpoint whose
  // weights would take over two thirds of `memory_budget` is served from disk.
  ServedModel(checkpoint::CheckpointStore store, bool follows, uint64_t memory_budget = UINT64_MAX);

  const checkpoint::CheckpointStore& store() const { return store_; }

  // Loads a version, and then serves it from one moment on. After an error it serves what it did.
  absl::StatusOr<MoveReport> MoveTo(Version version, const std::stop_token& stop = {});

  // Empty before the first move.
  std::optional<Bookmark> Current() const;
  std::optional<ps::ShardStats> Stats() const;

  absl::StatusOr<Bookmark> Choose(ReadAt at, const base::Deadline& deadline) const;
  // A bookmark for a call that goes on where another ended.
  Bookmark Recall(CheckpointId id) const;
  // The view is of memory or of the disk, and the next move waits for it.
  // NOT_FOUND if the checkpoint has left both memory and the job directory.
  absl::StatusOr<std::unique_ptr<ps::CheckpointView>> Open(const Bookmark& bookmark,
                                                           const base::Deadline& deadline) const;

  void CountPull(uint64_t rows) const { rows_pulled_ += rows; }

  // Ends the calls that wait for a version.
  void Stop();

 private:
  struct Resident {
    explicit Resident(Snapshot loaded)
        : id(CheckpointId::Of(loaded.manifest)), snapshot(std::move(loaded)) {}

    bool is_on_disk() const { return snapshot.tensors.size() != snapshot.manifest.tensors.size(); }

    const CheckpointId id;
    const Snapshot snapshot;           // Only a manifest, if it is served from disk.
    mutable base::SharedMutex in_use;  // Shared by reads, which take it under `mutex_`.
  };

  // Frees the checkpoint before the current one. Returns the current one, if it is in memory.
  const Snapshot* DropPrevious();
  absl::StatusOr<std::unique_ptr<ps::CheckpointView>> OpenSaved(
      Version version, const base::Deadline& deadline) const;

  const checkpoint::CheckpointStore store_;
  const bool follows_;
  const uint64_t memory_budget_;
  ps::BucketPool index_memory_;
  mutable std::atomic<uint64_t> rows_pulled_ = 0;

  mutable base::Mutex mutex_;
  mutable base::CondVar moved_;
  std::unique_ptr<const Resident> current_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<const checkpoint::FileLock> current_pin_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<const Resident> previous_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<ps::SavedVersions> saved_ ABSL_GUARDED_BY(mutex_);
  bool stopped_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensorkeep::serving
