#pragma once

#include <atomic>
#include <string>

#include "base/mutex.h"
#include "client/push/encoder.h"
#include "client/shard_set.h"

namespace tensorkeep::client {

// Refuses a new push before it is sent, if the shards have said that they are short of memory or
// that its table has been dropped. A shard cannot refuse it alone, since the others may have taken
// it. Thread-safe.
class Precheck {
 public:
  explicit Precheck(ShardSet& shards) : shards_(shards) {}

  void NoteShortOfMemory() { short_of_memory_ = true; }
  void NoteMemoryBudget(uint64_t bytes);  // Of one shard. 0: none.
  // The name's earlier generations have been dropped.
  void NoteGeneration(const std::string& name, Generation generation);

  absl::Status Check(const EncodedPush& push, absl::Time deadline);

  // Whether there is reason to expect a refusal. It makes no call.
  bool MayRefuse(const EncodedPush& push);

  // Whether a shard that is not short of memory may still lack the room for the push.
  bool IsLarge(const EncodedPush& push) const;

  // Marks an error as one after which no shard has the push.
  static absl::Status Refusal(const absl::Status& cause);
  static bool HasRefused(const absl::Status& status);

 private:
  absl::Status CheckNotDropped(const EncodedPush& push);

  ShardSet& shards_;
  std::atomic<bool> short_of_memory_ = false;
  std::atomic<uint64_t> least_budget_ = UINT64_MAX;
  base::Mutex mutex_;
  Generations generations_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::client
