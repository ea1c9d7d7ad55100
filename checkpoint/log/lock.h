#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <filesystem>
#include <memory>

#include "checkpoint/store/store.h"
#include "tensorkeep/status.h"

namespace tensorkeep::checkpoint {

// The right to write in a shard's own folder: its log and its working database.
class ShardLock {
 public:
  // Makes the folder if need be. Waits for another holder to end, and never breaks its lock:
  // UNAVAILABLE once `timeout` has run out.
  static absl::StatusOr<ShardLock> Take(const CheckpointStore& store, int32_t shard,
                                        absl::Duration timeout);

  // Takes the lock again, without waiting, if its file has been removed.
  absl::Status Renew();

 private:
  ShardLock(FileSystem& fs, std::filesystem::path path) : fs_(&fs), path_(std::move(path)) {}

  absl::Status Acquire(absl::Duration timeout);

  FileSystem* fs_;
  std::filesystem::path path_;
  std::unique_ptr<FileLock> held_;
};

}  // namespace tensorkeep::checkpoint
