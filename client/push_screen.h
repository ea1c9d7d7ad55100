#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "client/push_encoder.h"
#include "client/shard_set.h"

namespace tensorkeep::client {

// Refuses new pushes for what the shards have said. A shard cannot refuse one itself, since the
// others may have taken it. Thread-safe.
class PushScreen {
 public:
  explicit PushScreen(ShardSet& shards) : shards_(shards) {}

  void NoteShortOfMemory() { short_of_memory_ = true; }
  void NoteMemoryBudget(uint64_t bytes);  // Of one shard. 0: none.
  // The name's earlier generations have been dropped.
  void NoteGeneration(const std::string& name, Generation generation);

  absl::Status Check(const EncodedPush& push, absl::Time deadline);

  // Whether a shard that is not short of memory may still lack the room for it.
  bool IsLarge(const EncodedPush& push) const;

  // Marks an error as one after which no shard has the push.
  static absl::Status Refusal(const absl::Status& cause);
  static bool HasRefused(const absl::Status& status);

 private:
  ShardSet& shards_;
  std::atomic<bool> short_of_memory_ = false;
  std::atomic<uint64_t> least_budget_ = UINT64_MAX;
  std::mutex mutex_;
  Generations generations_;
};

}  // namespace tensorkeep::client
