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
  // With the counters that it needs.
  void Add(const ModelUpdate& update);

  void Await() const;

 private:
  const LiveModel& model_;
  std::vector<Staging::Fetched> started_;
};

// Sends rows to disk if the tables have too many in memory. Needs the update order.
void ShrinkCaches(LiveModel& model);

}  // namespace tensorkeep::ps
