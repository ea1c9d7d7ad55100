#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>

#include "base/mutex.h"
#include "ps/model/model_update.h"
#include "ps/shard_stats.h"
#include "ps/table/local_tensor.h"

namespace tensorkeep::ps {

// Keeps a shard's figures apart from its locks, so that reading them neither waits for an update
// nor holds one up. Thread-safe.
class ShardMeter {
 public:
  void CountPush(const ModelUpdate& update);
  void CountRepeat();
  void CountPull(uint64_t rows);
  void CountStaleness(int64_t versions);
  void ResetCounts();

  // Notes a tensor's size. Needs the update order. Forget the tensor before it is destroyed.
  void Measure(const LocalTensor& tensor);
  void Forget(const LocalTensor& tensor);

  // Leaves out the version and the log.
  ShardStats Read() const;

 private:
  struct Blocks {
    uint64_t all = 0;
    uint64_t in_memory = 0;
  };

  using Count = std::atomic<uint64_t>;

  Count pushes_ = 0;
  Count repeats_ = 0;
  Count rows_pulled_ = 0;
  Count rows_pushed_ = 0;
  std::array<Count, ShardStats::Staleness::kBounds.size() + 1> staleness_ = {};
  Count staleness_sum_ = 0;

  mutable base::Mutex mutex_;
  std::map<const LocalTensor*, Blocks> blocks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace tensorkeep::ps
