#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "core/operation.h"
#include "ps/table/pages.h"
#include "ps/table/tensor_store.h"
#include "tensorkeep/status.h"
#include "tensorkeep/version.h"

namespace tensorkeep::ps {

class Table;

// A shard's tensors, by name. Thread-safe, but changes need the shard's update order, and what is
// in a store needs its lock. No store may outlive the catalog.
class Catalog {
 public:
  static constexpr size_t kMaxTensors = 10'000;
  static constexpr size_t kMaxDroppedNames = 100'000;

  Catalog(int32_t shard, const ClusterSettings& settings) : shard_(shard), settings_(settings) {}

  absl::StatusOr<SharedStore> Find(const std::string& name) const;
  // Null if that one has been dropped.
  absl::StatusOr<SharedStore> Find(const std::string& name, Generation generation) const;
  static absl::Status DroppedError(const std::string& name);

  // In order of name.
  std::vector<SharedStore> All() const;

  // The tables that have a retention. Needs the update order.
  std::span<Table* const> bounded() const { return bounded_; }

  // Makes a store that is not in the catalog yet, or refuses one that there is no room for.
  absl::StatusOr<std::unique_ptr<TensorStore>> Make(const TensorSpec& spec);

  // Its name must be new.
  void Add(SharedStore store);

  Generation GenerationOf(const std::string& name) const;
  Generations generations() const;
  // The present generations of the dropped tables that the operations are for.
  Generations DroppedAmong(std::span<const Operation> operations) const;

  // Whether Drop may be called.
  absl::Status CheckDrop(const std::string& name) const;
  // Moves the name on to a later generation. Returns the table that had it, or null.
  SharedStore Drop(const std::string& name, Generation generation);

  // Reads a block's ids, and refuses any that this shard does not hold.
  absl::StatusOr<std::vector<int64_t>> CheckIds(const TensorStore& store,
                                                const base::Bytes& ids) const;

 private:
  const int32_t shard_;
  const ClusterSettings settings_;
  BlockPool index_memory_;

  mutable std::mutex mutex_;
  std::map<std::string, SharedStore> stores_;
  Generations generations_;
  std::vector<Table*> bounded_;
  size_t dense_bytes_ = 0;
};

}  // namespace tensorkeep::ps
