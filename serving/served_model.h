#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <stop_token>
#include <utility>

#include "base/time.h"
#include "checkpoint/store/store.h"
#include "ps/read/saved_versions.h"
#include "ps/shard_stats.h"
#include "ps/table/pages.h"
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

// A checkpoint, opened for one read: in memory or on disk. The next move waits for it.
struct OpenedVersion {
  const checkpoint::Manifest& manifest() const {
    return snapshot != nullptr ? snapshot->manifest : saved->reader().manifest();
  }

  const Snapshot* snapshot = nullptr;
  std::shared_lock<std::shared_mutex> keeps_snapshot;
  std::optional<ps::SavedVersion> saved;
};

// What a server holds of a job: the checkpoint that it serves, which it pins, and the one before,
// for the calls that began on that. It reads any other from disk. It writes nothing in the job
// directory. One thread at a time may move it; the rest is thread-safe.
class ServedModel {
 public:
  // Only a model that `follows` waits for a version later than its own.
  ServedModel(checkpoint::CheckpointStore store, bool follows);

  const checkpoint::CheckpointStore& store() const { return store_; }

  // Loads a version, and then serves it from one moment on. After an error it serves what it did.
  absl::StatusOr<MoveReport> MoveTo(Version version, const std::stop_token& stop = {});

  // Empty before the first move.
  std::optional<Bookmark> Current() const;
  std::optional<ps::ShardStats> Stats() const;

  absl::StatusOr<Bookmark> Choose(ReadAt at, const base::Deadline& deadline) const;
  // For a call that goes on where another ended.
  Bookmark Recall(CheckpointId id) const;
  // NOT_FOUND if the checkpoint has left both memory and the job directory.
  absl::StatusOr<OpenedVersion> Open(const Bookmark& bookmark,
                                     const base::Deadline& deadline) const;

  void CountPull(uint64_t rows) const { rows_pulled_ += rows; }

  // Ends the calls that wait for a version.
  void Stop();

 private:
  struct Resident {
    explicit Resident(Snapshot loaded)
        : id(CheckpointId::Of(loaded.manifest)), snapshot(std::move(loaded)) {}

    const CheckpointId id;
    const Snapshot snapshot;
    mutable std::shared_mutex in_use;  // Shared by reads, which take it under `mutex_`.
  };

  void DropPrevious();
  absl::StatusOr<ps::SavedVersion> OpenSaved(Version version, const base::Deadline& deadline) const;

  const checkpoint::CheckpointStore store_;
  const bool follows_;
  ps::BlockPool index_memory_;
  mutable std::atomic<uint64_t> rows_pulled_ = 0;

  mutable std::mutex mutex_;  // Guards the rest. The thread that moves may read it without.
  mutable std::condition_variable moved_;
  std::unique_ptr<const Resident> current_;
  std::shared_ptr<const checkpoint::FileLock> current_pin_;
  std::unique_ptr<const Resident> previous_;
  std::shared_ptr<ps::SavedVersions> saved_;
  bool stopped_ = false;
};

}  // namespace tensorkeep::serving
