#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Unsigned LEB128, the one building block of a serialized accumulator.
namespace tensorkeep::metrics {

inline void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

// Takes one number off the front of `in`. Empty if it is cut short or above `limit`.
inline std::optional<uint64_t> ConsumeVarint(std::string_view& in, uint64_t limit = UINT64_MAX) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !in.empty(); shift += 7) {
    const uint64_t byte = static_cast<uint8_t>(in.front());
    in.remove_prefix(1);
    if (shift == 63 && byte > 1) break;
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return value <= limit ? std::optional(value) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace tensorkeep::metrics
