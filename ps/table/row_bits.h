#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "ps/table/row_slabs.h"

namespace tensorkeep::ps {

// A set of row numbers, small enough to stay in the cache.
class RowBits {
 public:
  bool Has(RowNumber row) const {
    return row / 64 < words_.size() && (words_[row / 64] & Bit(row)) != 0;
  }

  // Room for it must have been made.
  void Add(RowNumber row) { words_[row / 64] |= Bit(row); }

  void Remove(RowNumber row) { words_[row / 64] &= ~Bit(row); }

  void MakeRoomFor(RowNumber row) {
    if (row / 64 >= words_.size()) words_.resize((row / 64) + 1);
  }

  // `other` has no more room than this.
  void AddAll(const RowBits& other) {
    for (size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }

  // Returns the members, and keeps the room.
  RowBits Take() {
    RowBits taken;
    taken.words_.resize(words_.size());
    taken.words_.swap(words_);
    return taken;
  }

  size_t Count() const {
    size_t count = 0;
    for (const uint64_t word : words_) count += std::popcount(word);
    return count;
  }

 private:
  static uint64_t Bit(RowNumber row) { return uint64_t{1} << (row % 64); }

  std::vector<uint64_t> words_;
};

}  // namespace tensorkeep::ps
