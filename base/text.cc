#include "base/text.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <array>
#include <bit>
#include <charconv>
#include <cstdint>

namespace tensorkeep::base {
namespace {

template <class Number>
std::string ShortestForm(Number value) {
  std::array<char, 32> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr};
}

}  // namespace

std::string Quote(std::string_view text) {
  constexpr size_t kLongest = 100;
  const std::string shown(text.substr(0, kLongest));
  return absl::StrCat("'",
                      IsUtf8(shown) ? absl::Utf8SafeCHexEscape(shown) : absl::CHexEscape(shown),
                      text.size() > kLongest ? "...'" : "'");
}

std::string Shortest(float value) { return ShortestForm(value); }
std::string Shortest(double value) { return ShortestForm(value); }

bool IsUtf8(std::string_view text) {
  constexpr std::array<uint32_t, 5> kSmallestOfLength = {0, 0, 0x80, 0x800, 0x10000};
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const auto length = static_cast<size_t>(std::countl_one(lead));
    if (length == 0) {
      text.remove_prefix(1);
      continue;
    }
    if (length == 1 || length > 4 || length > text.size()) return false;
    uint32_t code = lead & (0x7fU >> length);
    for (const char next : text.substr(1, length - 1)) {
      if ((next & 0xc0) != 0x80) return false;
      code = (code << 6) | (next & 0x3fU);
    }
    const bool surrogate = code >= 0xd800 && code <= 0xdfff;
    if (code < kSmallestOfLength[length] || code > 0x10ffff || surrogate) return false;
    text.remove_prefix(length);
  }
  return true;
}

}  // namespace tensorkeep::base
