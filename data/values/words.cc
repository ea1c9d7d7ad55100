#include "data/values/words.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <span>

#include "data/values/numbers.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;

bool EqualsLowercase(std::string_view text, std::string_view lowercase) {
  return std::ranges::equal(text, lowercase,
                            [](char a, char b) { return absl::ascii_tolower(a) == b; });
}

bool IsAmong(std::string_view text, std::span<const std::string_view> lowercase) {
  return std::ranges::any_of(lowercase, [text](auto word) { return EqualsLowercase(text, word); });
}

std::string_view Version1Category(std::string_view cell, std::string& scratch) {
  const size_t mark = cell.find_last_not_of('0');
  if (cell.ends_with('0') && mark != std::string_view::npos && mark > 0 &&
      (cell[mark] == '.' || cell[mark] == ',') && cell.size() - mark != 4 &&
      ParseCellNumber(cell)) {
    cell = cell.substr(0, mark);
  }
  if (EqualsLowercase(cell, "true")) return "true";
  if (EqualsLowercase(cell, "false")) return "false";
  if (cell.find('\r') == std::string_view::npos) return cell;
  return scratch = absl::StrReplaceAll(std::string(cell), {{"\r\n", "\n"}, {"\r", "\n"}});
}

// NFKC, without invisible characters. It also makes most kinds of space a plain one.
void NormalizeUnicode(std::string_view text, bool fold_case, std::string& out) {
  constexpr size_t kLongest = 1024;  // Normalizing takes quadratic time on a run of accents.
  out = text;
  if (text.size() > kLongest || std::ranges::all_of(text, absl::ascii_isascii)) return;
  const int options = UTF8PROC_STABLE | UTF8PROC_COMPAT | UTF8PROC_COMPOSE | UTF8PROC_IGNORE |
                      (fold_case ? UTF8PROC_CASEFOLD : 0);
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t size =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                   &mapped, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  if (size >= 0) out.assign(reinterpret_cast<const char*>(mapped), size);
}

// `kinds` are those in the text.
void NormalizeText(std::string_view text, unsigned kinds, bool fold_case, std::string& out) {
  if ((kinds & kUnusualByte) == 0) {
    out = text;
  } else {
    // A file without quoting cannot tell such quotes from those that only enclose a cell.
    while (text.size() > 2 && text.front() == '"' && text.back() == '"') {
      text = text.substr(1, text.size() - 2);
    }
    NormalizeUnicode(text, fold_case, out);
    std::ranges::replace_if(out, absl::ascii_isspace, ' ');
    absl::RemoveExtraAsciiWhitespace(&out);
  }
  if (fold_case) absl::AsciiStrToLower(&out);
}

}  // namespace

bool IsMissingWord(std::string_view cell, Spelling spelling) {
  static constexpr std::array kWords = {"?"sv,    "-"sv,    "na"sv,   "n/a"sv,  "nan"sv, "-nan"sv,
                                        "null"sv, "none"sv, "#n/a"sv, "<na>"sv, "\\n"sv};
  static constexpr std::array kSinceVersion2 = {"NaT"sv,    "."sv,      "--"sv,     "---"sv,
                                                "\u2010"sv, "\u2011"sv, "\u2012"sv, "\u2013"sv,
                                                "\u2014"sv, "\u2015"sv, "\u2212"sv};
  // Most short words are ruled out by their first letter.
  if (absl::ascii_isalpha(cell[0]) && absl::ascii_tolower(cell[0]) != 'n') return false;
  return IsAmong(cell, kWords) ||
         (spelling != Spelling::kVersion1 && std::ranges::count(kSinceVersion2, cell) > 0);
}

std::string_view Category(std::string_view cell, Spelling spelling, std::string& scratch) {
  if (spelling == Spelling::kVersion1) return Version1Category(cell, scratch);
  const unsigned kinds = KindsIn(cell);
  if (kinds == kDigitByte)
    return cell.substr(std::min(cell.find_first_not_of('0'), cell.size() - 1));
  const bool fold_case = spelling == Spelling::kAnyCase;
  if ((kinds & kUnusualByte) != 0 || (fold_case && (kinds & kCapitalByte) != 0)) {
    NormalizeText(cell, kinds, fold_case, scratch);
    cell = scratch;
  }
  if (fold_case && cell.size() > 1 && cell.ends_with('.') && !IsDigit(cell[cell.size() - 2])) {
    return cell.substr(0, cell.size() - 1);
  }
  // Without a mark or a sign, 1e05 may as well be a hash.
  if ((kinds & (kSignOrMarkByte | kUnusualByte)) == 0 || (kinds & kOtherLetterByte) != 0)
    return cell;
  const std::optional<WholeNumber> number = ParseWholeNumber(cell);
  return number ? scratch = number->text : cell;
}

std::string Folded(std::string_view cell) {
  std::string folded;
  NormalizeText(cell, KindsIn(cell), /*fold_case=*/true, folded);
  return folded;
}

std::optional<bool> ParseFlagWord(std::string_view cell) {
  // With what spreadsheets write in the commonest other languages.
  static constexpr std::array kTrue = {"true"sv, "yes"sv, "t"sv,   "y"sv,    "on"sv,       "wahr"sv,
                                       "vrai"sv, "ja"sv,  "oui"sv, "vero"sv, "verdadero"sv};
  static constexpr std::array kFalse = {"false"sv,  "no"sv,   "f"sv,    "n"sv,   "off"sv,
                                        "falsch"sv, "faux"sv, "nein"sv, "non"sv, "falso"sv};
  if (IsAmong(cell, kTrue)) return true;
  return IsAmong(cell, kFalse) ? std::optional(false) : std::nullopt;
}

std::optional<bool> ParseFlag(std::string_view cell) {
  const std::optional<double> number = ParseCellNumber(cell);
  if (!number) return ParseFlagWord(cell);
  return *number == 0 || *number == 1 ? std::optional(*number == 1) : std::nullopt;
}

}  // namespace tensorkeep::data
