#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/hash.h"

namespace tensorkeep::spill {

// A Bloom filter of ids, each of whose bits lie in one word. It rules out about 9 in 10 of the ids
// that it lacks, which spares a growing table half of its reads. Constant, and so thread-safe.
class IdFilter {
 public:
  IdFilter() : IdFilter(std::span<const int64_t>()) {}
  explicit IdFilter(std::span<const int64_t> ids) : words_(1 + (ids.size() * kBitsPerId / 64)) {
    for (const int64_t id : ids) words_[WordOf(HashId(id))] |= BitsOf(HashId(id));
  }

  bool MayHave(int64_t id) const {
    const uint64_t hash = HashId(id);
    return (~words_[WordOf(hash)] & BitsOf(hash)) == 0;
  }

 private:
  static constexpr size_t kBitsPerId = 5;

  // Neither takes the hash's highest bits, which neighbouring partitions share.
  size_t WordOf(uint64_t hash) const { return (static_cast<uint32_t>(hash) * words_.size()) >> 32; }
  static uint64_t BitsOf(uint64_t hash) {
    const auto bit = [hash](int shift) { return uint64_t{1} << ((hash >> shift) % 64); };
    return bit(32) | bit(38) | bit(44);
  }

  std::vector<uint64_t> words_;
};

}  // namespace tensorkeep::spill
