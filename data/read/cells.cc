#include "data/read/cells.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fast_float/fast_float.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>

#include "base/text.h"
#include "base/utf8.h"
#include "data/read/format.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;

bool IsAscii(char c) { return static_cast<uint8_t>(c) < 0x80; }
bool IsDigit(char c) { return c >= '0' && c <= '9'; }

bool EqualsLowercase(std::string_view text, std::string_view lowercase) {
  return std::ranges::equal(text, lowercase,
                            [](char a, char b) { return absl::ascii_tolower(a) == b; });
}

std::string_view TrimBlanks(std::string_view text) {
  while (!text.empty() && IsBlank(text.front())) text.remove_prefix(1);
  while (!text.empty() && IsBlank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view Trim(std::string_view text) {
  text = TrimBlanks(text);
  if (text.empty() || (IsAscii(text.front()) && IsAscii(text.back()))) return text;
  // No-break space, zero-width space, and the byte-order mark that joining files leaves inside.
  for (const std::string_view invisible : {"\u00a0"sv, "\u200b"sv, "\ufeff"sv}) {
    while (text.starts_with(invisible)) text.remove_prefix(invisible.size());
    while (text.ends_with(invisible)) text.remove_suffix(invisible.size());
  }
  return TrimBlanks(text);
}

// Has no early exit, so that the compiler takes many bytes at a time.
bool IsPlain(std::string_view record, char separator) {
  if (separator == kNoSeparator || !IsAscii(separator)) return false;
  uint8_t others = 0;
  for (const char c : record) {
    const auto blank_or_not_ascii = static_cast<uint8_t>(static_cast<int8_t>(c) <= ' ');
    others |= (blank_or_not_ascii & static_cast<uint8_t>(c != separator)) |
              static_cast<uint8_t>(c == '"');
  }
  return others == 0;
}

constexpr size_t kWindowBytes = 64;

// A bit for each of the first kWindowBytes of ASCII text, set where that byte is `wanted`.
uint64_t FindAll(std::string_view text, char wanted) {
  static_assert(std::endian::native == std::endian::little);
  constexpr uint64_t kOnes = 0x0101010101010101;
  constexpr uint64_t kGathersHighBits = 0x0002040810204081;
  std::array<uint64_t, kWindowBytes / 8> words{};
  if (text.size() >= kWindowBytes) {
    std::memcpy(words.data(), text.data(), kWindowBytes);
  } else {
    std::memcpy(words.data(), text.data(), text.size());
  }
  uint64_t found = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    // Adding 0x7f sets the high bit of every byte but a zero.
    const uint64_t differences = words[i] ^ (kOnes * static_cast<uint8_t>(wanted));
    const uint64_t matches = ~(differences + (kOnes * 0x7f)) & (kOnes * 0x80);
    found |= (matches * kGathersHighBits) >> 56 << (8 * i);
  }
  return found;
}

void SkipBlanks(std::string_view& rest, char separator) {
  while (!rest.empty() && rest.front() != separator && IsBlank(rest.front())) rest.remove_prefix(1);
}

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

// Whether `text` is like "1 234 567" with the mark ' ', before any decimals.
bool IsGrouped(std::string_view text, char mark) {
  const size_t lead = text.find(mark);
  if (lead == 0 || lead > 3 || !std::ranges::all_of(text.substr(0, lead), IsDigit)) return false;
  text.remove_prefix(lead);
  while (text.size() >= 4 && text[0] == mark && std::ranges::all_of(text.substr(1, 3), IsDigit)) {
    text.remove_prefix(4);
  }
  return text.empty() || (text[0] != mark && !IsDigit(text[0]) && ParseCellNumber(text));
}

void Windows1252ToUtf8(std::string_view text, std::string& out) {
  constexpr std::u16string_view kFrom0x80 = u"€\x81‚ƒ„…†‡ˆ‰Š‹Œ\x8dŽ\x8f\x90‘’“”•–—˜™š›œ\x9džŸ";
  static_assert(kFrom0x80.size() == 32);
  out.clear();
  for (const char c : text) {
    uint32_t code = static_cast<uint8_t>(c);
    if (code >= 0x80 && code < 0xa0) code = kFrom0x80[code - 0x80];
    base::AppendCharacter(code, out);
  }
}

// pandas saves a column of whole numbers as 7.0 as soon as one of them is missing.
std::string_view WithoutZeroDecimals(std::string_view cell) {
  const size_t mark = cell.find_last_not_of('0');
  if (mark == std::string_view::npos || (cell[mark] != '.' && cell[mark] != ',')) return cell;
  const size_t zeros = cell.size() - mark - 1;
  const std::string_view whole = cell.substr(0, mark);
  const bool may_be_thousands = zeros == 3;
  return !may_be_thousands && ParseCellNumber(cell) && !whole.empty() ? whole : cell;
}

}  // namespace

absl::Status CellSplitter::Split(std::string_view record, char separator) {
  plain_ = record.size() < kMaxColumns && IsPlain(record, separator);
  if (plain_) {
    SplitPlain(record, separator);
    return absl::OkStatus();
  }
  cells_.clear();
  unquoted_.clear();
  unquoted_.reserve(record.size());  // So that views into it stay valid.
  for (std::string_view rest = record;; rest.remove_prefix(1)) {
    if (cells_.size() == kMaxColumns) {
      return BadInput("more than %d cells; save such wide data as LIBSVM", kMaxColumns);
    }
    SkipBlanks(rest, separator);
    if (rest.starts_with('"')) {
      cells_.push_back(Trim(TakeQuoted(rest)));
      SkipBlanks(rest, separator);
      if (!rest.empty() && rest.front() != separator) {
        return BadInput("column %d has text after its closing quote; write a quote inside as \"\"",
                        cells_.size());
      }
    } else {
      const auto size = static_cast<size_t>(std::ranges::find(rest, separator) - rest.begin());
      cells_.push_back(Trim(rest.substr(0, size)));
      rest.remove_prefix(size);
    }
    if (rest.empty()) return absl::OkStatus();
  }
}

absl::Status CellSplitter::Split(std::string_view record, char separator, size_t width) {
  TK_RETURN_IF_ERROR(Split(record, separator));
  while (cells_.size() > width && cells_.back().empty()) cells_.pop_back();
  if (cells_.size() == width) return absl::OkStatus();
  return BadInput("expected %d cells but found %d in %s; %s", width, cells_.size(),
                  base::Quote(record),
                  cells_.size() < width ? "complete or remove the row"
                                        : "put quotes around a cell that holds the separator");
}

// No branch depends on a cell's length, which the CPU could not predict.
void CellSplitter::SplitPlain(std::string_view record, char separator) {
  cells_.clear();
  const char* begin = record.data();
  for (size_t window = 0; window < record.size(); window += kWindowBytes) {
    for (uint64_t ends = FindAll(record.substr(window), separator); ends != 0; ends &= ends - 1) {
      const char* const end = record.data() + window + std::countr_zero(ends);
      cells_.emplace_back(begin, end);
      begin = end + 1;
    }
  }
  cells_.emplace_back(begin, record.data() + record.size());
}

std::string_view CellSplitter::TakeQuoted(std::string_view& rest) {
  const size_t start = unquoted_.size();
  while (rest.starts_with('"')) {
    const size_t close = std::min(rest.find('"', 1), rest.size());
    unquoted_ += rest.substr(1, close - 1);
    rest.remove_prefix(std::min(close + 1, rest.size()));
    if (rest.starts_with('"')) unquoted_ += '"';
  }
  return std::string_view(unquoted_).substr(start);
}

bool IsMissingWord(std::string_view cell) {
  static constexpr std::array kSpellings = {"?"sv,    "-"sv,    "na"sv,   "n/a"sv,
                                            "nan"sv,  "-nan"sv, "null"sv, "none"sv,
                                            "#n/a"sv, "<na>"sv, "\\n"sv};
  return std::ranges::any_of(kSpellings, [cell](auto word) { return EqualsLowercase(cell, word); });
}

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

absl::StatusOr<double> UsableCellNumber(std::string_view cell) {
  const std::optional<double> value = ParseCellNumber(cell);
  if (!value) return BadInput("%s is not a plain number", base::Quote(cell));
  if (!IsUsable(*value))
    return BadInput("%s is not a finite number below 1e100", base::Quote(cell));
  return *value;
}

bool IsFormattedNumber(std::string_view cell) {
  const bool has_letter = std::ranges::any_of(cell, absl::ascii_isalpha);
  if (has_letter || std::ranges::none_of(cell, IsDigit)) return false;
  std::string scratch;
  const std::string bare =
      absl::StrReplaceAll(std::string(CanonicalCategory(cell, scratch)), {{"$", ""},
                                                                          {"€", ""},
                                                                          {"£", ""},
                                                                          {"¥", ""},
                                                                          {"%", ""},
                                                                          {"(", ""},
                                                                          {")", ""},
                                                                          {"’", "'"},
                                                                          {"\u00a0", " "},
                                                                          {"\u202f", " "}});
  std::string_view digits = TrimBlanks(bare);
  if (digits.starts_with('-') || digits.starts_with('\'')) digits.remove_prefix(1);
  if (digits.ends_with('-')) digits.remove_suffix(1);
  return ParseCellNumber(digits) ||
         std::ranges::any_of(",.' _"sv, [digits](char mark) { return IsGrouped(digits, mark); });
}

std::string_view CanonicalPlainCategory(std::string_view cell) {
  if (cell.ends_with('0')) cell = WithoutZeroDecimals(cell);
  if (EqualsLowercase(cell, "true")) return "true";
  if (EqualsLowercase(cell, "false")) return "false";
  return cell;
}

std::string_view CanonicalCategory(std::string_view cell, std::string& scratch) {
  cell = CanonicalPlainCategory(cell);
  if (std::ranges::all_of(cell, [](char c) { return IsAscii(c) && c != '\r'; })) return cell;
  if (base::IsUtf8(cell)) {
    scratch = cell;
  } else {
    Windows1252ToUtf8(cell, scratch);
  }
  if (scratch.find('\r') != std::string::npos) {
    absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &scratch);
  }
  return Trim(scratch);
}

std::string Folded(std::string_view cell) {
  std::string scratch;
  std::string folded(CanonicalCategory(cell, scratch));
  absl::AsciiStrToLower(&folded);
  return folded;
}

}  // namespace tensorkeep::data
