#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ps/cache/staging.h"
#include "ps/model/live_model.h"

// What a live model does, as a whole, for its tables' caches.
namespace tensorkeep::ps {

// Reads the cold rows that a call is about to need, for all of its tables at once, so that it does
// not wait for the disk while it holds a lock. It is only a matter of speed: a table reads what it
// lacks.
class Prefetch {
 public:
  // Holds no lock of the model's between its calls.
  explicit Prefetch(const LiveModel& model) : model_(model) {}

  // Whether there is anything to gain.
  bool is_needed() const;

  void Add(LocalTensor& tensor, std::span<const int64_t> ids, bool is_pull = false);
  void Await() const;

 private:
  const LiveModel& model_;
  std::vector<Staging::Fetched> started_;
  size_t room_ = 0;  // Rows that crowd the staging area would only be read twice.
};

// A Prefetch of the update's rows and counters.
void FetchColdRows(const LiveModel& model, const ModelUpdate& update);

// Sends rows to disk if the tables have too many in memory. Needs the update order.
void ShrinkCaches(LiveModel& model);

// Gives back all the memory that it can, for a shard that is short. Needs the update order.
void ReleaseMemory(LiveModel& model, bool is_frozen);

}  // namespace tensorkeep::ps
