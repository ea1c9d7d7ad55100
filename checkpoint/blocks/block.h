#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/placement.h"

// A block is a table's row or a dense tensor's slice. A checkpoint orders blocks by partition, then
// by the bytes of the tensor's name, then by id.
namespace tensorkeep::checkpoint {

// Float32 weights, then optimizer state. Not aligned.
using BlockBytes = std::span<const std::byte>;

// A table's admission counters lie under its name with this after it. Each is a float32 count, then
// the int64 version that last pushed its id.
inline constexpr std::string_view kCountersSuffix = "/counters";
inline constexpr size_t kCounterBytes = sizeof(float) + sizeof(int64_t);

inline std::string CountersName(const std::string& table) {
  return table + std::string(kCountersSuffix);
}

inline constexpr int64_t kFirstId = INT64_MIN;

// Holds every dense slice, and sorts first.
inline constexpr int32_t kDensePartition = -1;

constexpr int32_t PartitionOfRow(int64_t id) { return PartitionOfHash(HashId(id)); }

// The partitions [begin, end).
struct PartitionRange {
  static constexpr PartitionRange All() { return {kDensePartition, kPartitionCount}; }
  static constexpr PartitionRange Dense() { return {kDensePartition, 0}; }
  // The partitions that hold a shard's rows.
  static constexpr PartitionRange OfShard(int32_t shard, int32_t shard_count) {
    const auto first = [&](int32_t s) {
      return ((s * kPartitionCount) + shard_count - 1) / shard_count;
    };
    return {first(shard), first(shard + 1)};
  }

  int32_t begin = 0;
  int32_t end = 0;
};

// Which block a database key names. The key's bytes sort in block order: the partition plus 1 (two
// bytes, big-endian), the name, a zero, and the id plus 2^63 (eight bytes, big-endian).
struct BlockKey {
  static constexpr size_t kPartitionBytes = 2;
  static constexpr size_t kIdBytes = 8;
  static constexpr size_t kFixedBytes = kPartitionBytes + 1 + kIdBytes;
  static constexpr uint64_t kSignBit = uint64_t{1} << 63;

  // `tensor` points into `key`.
  static std::optional<BlockKey> Decode(std::string_view key) {
    if (key.size() <= kFixedBytes || key[key.size() - kIdBytes - 1] != '\0') return std::nullopt;
    return BlockKey{static_cast<int32_t>(Load<kPartitionBytes>(&key.front())) + kDensePartition,
                    key.substr(kPartitionBytes, key.size() - kFixedBytes),
                    static_cast<int64_t>(Load<kIdBytes>(&key[key.size() - kIdBytes]) ^ kSignBit)};
  }

  // Sorts before every key of the partition, and after those of the one before.
  static std::string StartOf(int32_t partition) { return BlockKey{partition, "", 0}.Encode(); }

  // Sorts just after the tensor's keys in the partition.
  static std::string EndOf(int32_t partition, std::string_view tensor) {
    std::string key = BlockKey{partition, tensor, 0}.Encode();
    key[kPartitionBytes + tensor.size()] = '\1';
    key.resize(key.size() - kIdBytes);
    return key;
  }

  void EncodeTo(std::string& key) const {
    key.resize(tensor.size() + kFixedBytes);
    Store<kPartitionBytes>(static_cast<uint64_t>(partition - kDensePartition), key.data());
    tensor.copy(&key[kPartitionBytes], tensor.size());
    key[kPartitionBytes + tensor.size()] = '\0';
    Store<kIdBytes>(static_cast<uint64_t>(id) ^ kSignBit, &key[key.size() - kIdBytes]);
  }

  std::string Encode() const {
    std::string key;
    EncodeTo(key);
    return key;
  }

  int32_t partition = 0;
  std::string_view tensor;
  int64_t id = 0;

 private:
  template <size_t kBytes>
  static uint64_t Load(const char* in) {
    uint64_t value = 0;
    for (size_t i = 0; i < kBytes; ++i) value = (value << 8) | static_cast<uint8_t>(in[i]);
    return value;
  }

  template <size_t kBytes>
  static void Store(uint64_t value, char* out) {
    for (size_t i = 0; i < kBytes; ++i) out[i] = static_cast<char>(value >> (8 * (kBytes - 1 - i)));
  }
};

}  // namespace tensorkeep::checkpoint
