#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "core/operation.h"
#include "ps/table/bucket_pool.h"
#include "ps/table/local_tensor.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::ps {

class CacheBudget;
class Table;

// A shard's tensors, by name. Thread-safe, but changes need the shard's update order, and a
// tensor's contents need the LiveModel's readers' lock. No tensor may outlive the catalog.
class Catalog {
 public:
  static constexpr size_t kMaxTensors = 10'000;
  static constexpr size_t kMaxDroppedNames = 100'000;

  Catalog(int32_t shard, const ClusterSettings& settings);
  ~Catalog();

  // Has the tables keep within the budget by its disk. Call it before there is any.
  void SpillBy(std::unique_ptr<CacheBudget> budget);
  CacheBudget* cache_budget() const { return cache_budget_.get(); }  // May be null.

  int32_t shard() const { return shard_; }
  int32_t shard_count() const { return settings_.shard_count; }

  absl::StatusOr<TensorPtr> Find(const std::string& name) const;
  // Null if that generation of the name has been dropped.
  absl::StatusOr<TensorPtr> Find(const std::string& name, Generation generation) const;
  static absl::Status DroppedError(const std::string& name);

  // In order of name.
  std::vector<TensorPtr> All() const;

  // The tables that have a retention. Needs the update order.
  std::span<Table* const> bounded() const { return bounded_; }

  // Makes a tensor that is not in the catalog yet, or refuses one that there is no room for.
  absl::StatusOr<std::unique_ptr<LocalTensor>> Make(const TensorSpec& spec);

  // The tensor's name must be new.
  void Add(TensorPtr tensor);

  // Takes back a dense tensor that nothing has used.
  void RemoveDense(const std::string& name);

  Generation GenerationOf(const std::string& name) const;
  Generations generations() const;
  // The present generations of the dropped tables that the operations are for.
  Generations DroppedAmong(std::span<const Operation> operations) const;

  // Whether Drop may be called.
  absl::Status CheckDrop(const std::string& name) const;
  // Moves the name on to a later generation. Returns the table that had it, or null.
  TensorPtr Drop(const std::string& name, Generation generation);

 private:
  absl::Status CheckRoomFor(const TensorSpec& spec) const;

  const int32_t shard_;
  const ClusterSettings settings_;
  BucketPool index_memory_;
  std::unique_ptr<CacheBudget> cache_budget_;

  std::vector<Table*> bounded_;  // Touched only in the update order.

  mutable base::Mutex mutex_;
  std::map<std::string, TensorPtr> tensors_ ABSL_GUARDED_BY(mutex_);
  Generations generations_ ABSL_GUARDED_BY(mutex_);
  size_t dense_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace tensorkeep::ps
