#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/placement.h"

namespace tensorkeep::spill {

// The order of records on disk, which is also a checkpoint's.
struct Key {
  static Key Of(int64_t id) { return {PartitionOfHash(HashId(id)), id}; }
  static constexpr Key StartOf(int32_t partition) { return {partition, INT64_MIN}; }

  int32_t partition = 0;
  int64_t id = 0;

  auto operator<=>(const Key&) const = default;
};

// An id, whether it is deleted, and a value. It refers to bytes that are not aligned.
class Record {
 public:
  static constexpr size_t kHeadBytes = sizeof(int64_t) + 1;

  // `out` is cleared. A null `value` is a deletion.
  static void Store(int64_t id, const void* value, size_t value_bytes, char* out) {
    std::memcpy(out, &id, sizeof(id));
    out[sizeof(id)] = static_cast<char>(value == nullptr);
    if (value != nullptr) std::memcpy(out + kHeadBytes, value, value_bytes);
  }

  explicit Record(const char* bytes) : bytes_(bytes) {}

  int64_t id() const {
    int64_t id = 0;
    std::memcpy(&id, bytes_, sizeof(id));
    return id;
  }

  // Null for a deletion.
  const char* value() const { return bytes_[sizeof(int64_t)] != 0 ? nullptr : bytes_ + kHeadBytes; }

 private:
  const char* bytes_;
};

}  // namespace tensorkeep::spill
