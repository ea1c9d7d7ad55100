#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>

#include "ps/shard_stats.h"
#include "ps/table/tensor_store.h"
#include "ps/update/model_update.h"

namespace tensorkeep::ps {

// Keeps a shard's figures apart from its locks, so that reading them neither waits for an update
// nor holds one up. Thread-safe, except where noted.
class ShardMeter {
 public:
  // The rows that CountPush takes.
  static uint64_t RowsOf(const ModelUpdate& update);

  void CountPush(uint64_t rows);
  void CountRepeat();
  void CountPull(uint64_t rows);
  void CountStaleness(int64_t versions);
  // Forgets all of those.
  void ResetCounts();

  // Notes a store's size. Needs the shard's update order, as does forgetting it, which comes
  // before its end.
  void Measure(const TensorStore& store);
  void Forget(const TensorStore& store);

  // Leaves out the version and the log.
  ShardStats Read() const;

 private:
  using Count = std::atomic<uint64_t>;

  Count pushes_ = 0;
  Count repeats_ = 0;
  Count rows_pulled_ = 0;
  Count rows_pushed_ = 0;
  std::array<Count, ShardStats::Staleness::kBounds.size() + 1> staleness_ = {};
  Count staleness_sum_ = 0;

  mutable std::mutex mutex_;  // Held to add or erase a key, and to read outside the update order.
  std::map<const TensorStore*, Count> blocks_;
};

}  // namespace tensorkeep::ps
