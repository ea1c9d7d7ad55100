#include "data/values/numbers.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <fast_float/fast_float.h>

#include <algorithm>

#include "base/text.h"
#include "data/read/cells.h"
#include "data/read/format.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;

std::optional<double> ParseWithMark(std::string_view text, char decimal_mark) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const char* const end = text.data() + text.size();
  double value = 0;
  const auto result = fast_float::from_chars_advanced(
      text.data(), text.data() + text.size(), value,
      fast_float::parse_options(fast_float::chars_format::general, decimal_mark));
  if (result.ec == std::errc::invalid_argument || result.ptr != end) return std::nullopt;
  return value;
}

std::string_view TakeDigits(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, IsDigit));
  text.remove_prefix(digits.size());
  return digits;
}

bool TakeOneOf(std::string_view& text, std::string_view characters) {
  if (text.empty() || characters.find(text.front()) == std::string_view::npos) return false;
  text.remove_prefix(1);
  return true;
}

// What follows the groups of a text like "1 234 567.8". Nothing if it has no such groups.
std::optional<std::string_view> AfterGroups(std::string_view text) {
  const std::string_view lead = TakeDigits(text);
  if (lead.empty() || lead.size() > 3 || text.empty()) return std::nullopt;
  const char mark = text.front();
  if (",.' _"sv.find(mark) == std::string_view::npos) return std::nullopt;
  while (TakeOneOf(text, {&mark, 1})) {
    if (TakeDigits(text).size() != 3) return std::nullopt;
  }
  return text;
}

std::string WithoutSymbols(std::string_view cell) {
  return absl::StrReplaceAll(std::string(cell), {{"$", ""},
                                                 {"€", ""},
                                                 {"£", ""},
                                                 {"¥", ""},
                                                 {"%", ""},
                                                 {"(", ""},
                                                 {")", ""},
                                                 {"’", "'"},
                                                 {"\u00a0", " "},
                                                 {"\u202f", " "}});
}

}  // namespace

std::optional<double> ParseNumber(std::string_view text) { return ParseWithMark(text, '.'); }

std::optional<double> ParseCellNumber(std::string_view cell) {
  if (const std::optional<double> value = ParseDigits(cell)) return value;
  if (const std::optional<double> value = ParseWithMark(cell, '.')) return value;
  if (constexpr std::string_view kMinusSign = "\u2212"; cell.starts_with(kMinusSign)) {
    cell.remove_prefix(kMinusSign.size());
    if (cell.empty() || !IsDigit(cell.front())) return std::nullopt;
    const std::optional<double> magnitude = ParseCellNumber(cell);
    return magnitude ? std::optional(-*magnitude) : std::nullopt;
  }
  return ParseWithMark(cell, ',');
}

std::optional<std::string> Undressed(std::string_view cell) {
  // Spaces that do not break are put only within a number, as apostrophes are.
  const std::string bare = Folded(absl::StrReplaceAll(
      std::string(cell),
      {{"$", ""}, {"€", ""}, {"£", ""}, {"¥", ""}, {"’", "'"}, {"\u00a0", "'"}, {"\u202f", "'"}}));
  std::string_view digits = bare;
  const std::string sign = TakeOneOf(digits, "-") ? "-" : "";
  TakeOneOf(digits, "'");
  if (digits.ends_with('\'')) digits.remove_suffix(1);
  std::string plain(digits);
  if (const auto decimals = AfterGroups(digits)) {
    const char mark = *std::ranges::find_if_not(digits, IsDigit);
    if (mark == '\'' || !decimals->empty()) std::erase(plain, mark);
  }
  if (plain.empty() || !IsDigit(plain[0]) || !ParseCellNumber(plain)) return std::nullopt;
  return sign + plain;
}

absl::StatusOr<double> UsableCellNumber(std::string_view cell) {
  std::optional<double> value = ParseCellNumber(cell);
  if (!value) value = ParseCellNumber(Undressed(cell).value_or(""));
  if (!value) return BadInput("%s is not a plain number", base::Quote(cell));
  if (!IsUsable(*value))
    return BadInput("%s is not a finite number below 1e100", base::Quote(cell));
  return *value;
}

bool IsFormattedNumber(std::string_view cell) {
  const bool has_letter = std::ranges::any_of(cell, absl::ascii_isalpha);
  if (has_letter || std::ranges::none_of(cell, IsDigit)) return false;
  const std::string bare = WithoutSymbols(cell);
  std::string_view digits = TrimCell(bare);
  TakeOneOf(digits, "-'");
  if (digits.ends_with('-')) digits.remove_suffix(1);
  const std::optional<std::string_view> decimals = AfterGroups(digits);
  return ParseCellNumber(digits) || (decimals && (decimals->empty() || ParseCellNumber(*decimals)));
}

bool MayGroupThousands(std::string_view cell) {
  const std::string bare = WithoutSymbols(cell);
  std::string_view digits = bare;
  TakeOneOf(digits, "+-");
  return !digits.starts_with('0') && AfterGroups(digits) == "";
}

std::optional<WholeNumber> ParseWholeNumber(std::string_view cell) {
  constexpr double kLargestExponent = 99;
  const bool negative = cell.starts_with('-');
  TakeOneOf(cell, "+-");
  const std::string_view whole = TakeDigits(cell);
  const bool has_mark = TakeOneOf(cell, ".,");
  const std::string_view decimals = TakeDigits(cell);
  const bool has_exponent = TakeOneOf(cell, "eE");
  const bool shrinks = has_exponent && cell.starts_with('-');
  if (has_exponent) TakeOneOf(cell, "+-");
  const std::optional<double> exponent = has_exponent ? ParseDigits(TakeDigits(cell)) : 0.0;
  if (whole.empty() || !cell.empty() || !exponent || *exponent > kLargestExponent) {
    return std::nullopt;
  }
  const auto point = std::ssize(whole) + static_cast<ptrdiff_t>(shrinks ? -*exponent : *exponent);
  std::string digits = std::string(whole).append(decimals);
  if (point < 0 || digits.find_first_not_of('0', point) != std::string::npos) return std::nullopt;
  const size_t unwritten = std::max<ptrdiff_t>(0, point - std::ssize(digits));
  digits.resize(point, '0');
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.empty()) return WholeNumber{"0"};
  return WholeNumber{negative ? "-" + digits : digits, has_mark || has_exponent, unwritten};
}

}  // namespace tensorkeep::data
