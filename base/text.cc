#include "base/text.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <array>
#include <charconv>

#include "base/utf8.h"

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
  while (!text.empty()) {
    if (!ConsumeCharacter(text)) return false;
  }
  return true;
}

}  // namespace tensorkeep::base
