#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Protobuf's varints (unsigned LEB128). Its own CodedInputStream cannot read from base::Bytes.
namespace tensorkeep::base {

inline void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

// Reads one number from `next`, which is (uint8_t&) -> bool and false at the end of the input.
// Empty if the number is cut short, or has more bytes than `bits` need.
template <class NextByte>
std::optional<uint64_t> ReadVarint(int bits, NextByte next) {
  uint64_t value = 0;
  uint8_t byte = 0;
  for (int shift = 0; shift < bits && next(byte); shift += 7) {
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Takes one number off the front of `in`. Empty if it is cut short or above `limit`.
inline std::optional<uint64_t> ConsumeVarint(std::string_view& in, uint64_t limit = UINT64_MAX) {
  constexpr int kLongest = 10;  // The last of these bytes has room for one bit.
  int length = 0;
  const std::optional<uint64_t> value = ReadVarint(64, [&](uint8_t& byte) {
    if (in.empty()) return false;
    byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    return ++length < kLongest || byte <= 1;
  });
  return value && *value <= limit ? value : std::nullopt;
}

}  // namespace tensorkeep::base
