#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tensorkeep {

// Finds the distinct ids of a batch of fewer than 2^32. Reusing one object reuses its memory.
class DistinctIds {
 public:
  DistinctIds() = default;
  explicit DistinctIds(std::span<const int64_t> batch) { Find(batch); }

  void Find(std::span<const int64_t> batch);

  // In order of first appearance.
  std::span<const int64_t> ids() const { return std::span(ids_).first(count_); }

  // For each id of the batch, its index in ids().
  std::span<const uint32_t> positions() const { return positions_; }

 private:
  uint32_t count_ = 0;
  std::vector<int64_t> ids_;
  std::vector<uint32_t> positions_;
  std::vector<uint32_t> firsts_;  // For each id of the batch, where it first appears.
};

// A later appearance of an id in a batch.
struct Repeat {
  uint32_t at;
  uint32_t first;  // Where the id first appears.
};

// In the order of the batch. Much faster than DistinctIds where repeats are few.
std::vector<Repeat> FindRepeats(std::span<const int64_t> batch);

// The places in a batch of `size` that are none of its repeats, ascending.
std::vector<uint32_t> FirstAppearances(size_t size, std::span<const Repeat> repeats);

}  // namespace tensorkeep
