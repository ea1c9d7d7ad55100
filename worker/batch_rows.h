#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tensorkeep {

// Gives each distinct id of a minibatch a row. Unlike DistinctIds, it sizes its table by the
// distinct ids of earlier batches: most features repeat, and a table for them all would leave the
// cache. The result does not depend on those batches.
class BatchRows {
 public:
  // `batch` has at most 2^31 ids.
  void Assign(std::span<const int64_t> batch);

  // In order of first appearance.
  std::span<const int64_t> ids() const { return std::span(ids_).first(count_); }

  // For each id of the batch, its index in ids().
  std::span<const uint32_t> rows() const { return rows_; }

 private:
  bool AssignIfRoom(std::span<const int64_t> batch);

  int slot_bits_ = 12;
  std::vector<uint32_t> slots_;  // Open addressing: an index in `ids_`.
  std::vector<int64_t> ids_;
  std::vector<uint32_t> rows_;
  uint32_t count_ = 0;
};

}  // namespace tensorkeep
