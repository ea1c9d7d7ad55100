#include "kubernetes/yaml_scalar.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string_view>

namespace tensorkeep::kubernetes::internal {
namespace {

std::optional<Json> YamlInteger(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  int base = 10;
  if (text.size() > 1 && text[0] == '0') {
    const char mark = absl::ascii_tolower(text[1]);
    base = mark == 'x' ? 16 : mark == 'b' ? 2 : 8;
    text.remove_prefix(base != 8 || mark == 'o' ? 2 : 1);
  }
  uint64_t magnitude = 0;
  const std::from_chars_result result = std::from_chars(text.begin(), text.end(), magnitude, base);
  if (result.ec != std::errc() || result.ptr != text.end()) return std::nullopt;
  if (!negative) return Json(magnitude);
  if (magnitude > uint64_t{1} << 63) return std::nullopt;
  return Json(static_cast<int64_t>(0 - magnitude));
}

std::optional<Json> YamlFloat(const std::string& text) {
  double value = 0;
  if (text.find_first_not_of("0123456789+-.eE") != std::string::npos ||
      !absl::SimpleAtod(text, &value) || !std::isfinite(value)) {
    return std::nullopt;
  }
  return Json(value);
}

bool UnderscoresAreBetweenDigits(const std::string& text) {
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] != '_') continue;
    if (!absl::ascii_isdigit(text[at - 1]) || !absl::ascii_isdigit(text[at + 1])) return false;
  }
  return true;
}

}  // namespace

std::optional<Json> TypePlainScalar(const std::string& text) {
  const auto is_any = [&text](std::initializer_list<std::string_view> words) {
    return std::ranges::find(words, text) != words.end();
  };
  if (is_any({"", "~", "null", "Null", "NULL"})) return Json();
  if (is_any({"y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"})) {
    return Json(true);
  }
  if (is_any({"n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"})) {
    return Json(false);
  }
  if (is_any({".nan", ".NaN", ".NAN", ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf",
              "-.Inf", "-.INF"})) {
    return std::nullopt;
  }
  if (absl::ascii_isdigit(text[0]) || text[0] == '+' || text[0] == '-' ||
      (text[0] == '.' && UnderscoresAreBetweenDigits(text))) {
    std::string digits = text;
    std::erase(digits, '_');
    if (std::optional<Json> number = YamlInteger(digits)) return number;
    if (std::optional<Json> number = YamlFloat(digits)) return number;
  }
  return Json(text);
}

}  // namespace tensorkeep::kubernetes::internal
