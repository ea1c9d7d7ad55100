#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "checkpoint/store/store.h"

namespace tensorkeep::monitor {

// A job's newest permanent checkpoints. They are read from its directory, where other processes tag
// them, but only when asked for, and only so often that reading takes little of the master's time.
// Thread-safe.
class RecentCheckpoints {
 public:
  static constexpr size_t kMost = 10;

  struct Item {
    Version version = 0;
    std::vector<std::string> tags;
    std::optional<absl::Time> created;  // Empty if its manifest cannot be read.
    uint64_t bytes = 0;
  };

  struct List {
    std::vector<Item> items;  // Newest first.
    bool has_more = false;
  };

  explicit RecentCheckpoints(checkpoint::CheckpointStore store) : store_(std::move(store)) {}

  // One caller at a time waits for the disk, and the others get the last list.
  List Get();
  // Makes the next Get read the directory again.
  void Expire();

 private:
  List Read() const;

  const checkpoint::CheckpointStore store_;
  base::Mutex mutex_;
  List list_ ABSL_GUARDED_BY(mutex_);
  absl::Time due_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace tensorkeep::monitor
