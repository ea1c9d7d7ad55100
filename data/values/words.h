#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Cells of text: which are missing, which are flags, and which spellings are one category.
namespace tensorkeep::data {

// Kinds of bytes. One pass over a cell rules out most of what it could be.
enum ByteKind : uint8_t {
  kDigitByte = 1,
  kHexLetterByte = 2,
  kOtherLetterByte = 4,
  kCapitalByte = 8,  // Beside one of the two kinds above.
  kSignOrMarkByte = 16,
  kListByte = 32,     // It may part or open a list.
  kUnusualByte = 64,  // A space, a quote, a control character, or part of one beyond ASCII.
  kOtherByte = 128,
};

inline constexpr std::array<uint8_t, 256> kByteKinds = [] {
  std::array<uint8_t, 256> kinds{};
  const auto add = [&](std::string_view bytes, unsigned kind) {
    for (const char byte : bytes) kinds[static_cast<uint8_t>(byte)] |= kind;
  };
  add("0123456789", kDigitByte);
  add("abcdefABCDEF", kHexLetterByte);
  add("ghijklmnopqrstuvwxyzGHIJKLMNOPQRSTUVWXYZ", kOtherLetterByte);
  add("ABCDEFGHIJKLMNOPQRSTUVWXYZ", kCapitalByte);
  add("+-.,", kSignOrMarkByte);
  add("|;,^[{ \x02\x1f", kListByte);
  for (size_t byte = 0; byte < kinds.size(); ++byte) {
    if (byte <= ' ' || byte == '"' || byte > '~') kinds[byte] |= kUnusualByte;
    if (kinds[byte] == 0) kinds[byte] = kOtherByte;
  }
  return kinds;
}();

inline unsigned KindsIn(std::string_view cell) {
  unsigned kinds = 0;
  for (const char byte : cell) kinds |= kByteKinds[static_cast<uint8_t>(byte)];
  return kinds;
}

// Whether a cell is hexadecimal digits, and enough of them to be a hash. `kinds` are those in it.
inline bool IsHexId(std::string_view cell, unsigned kinds) {
  return cell.size() >= 6 && (kinds & ~unsigned{kDigitByte | kHexLetterByte | kCapitalByte}) == 0;
}

// Which spellings are one category. Trained rows depend on it, so each is a stored format.
enum class Spelling : uint8_t {
  kVersion1,  // Only 7.0 and 7, TRUE and true, and the kinds of line break.
  kKeepCase,  // Whole numbers in any notation, Unicode forms, kinds of space, enclosing quotes.
  kAnyCase,   // Those, letter case, and a closing full stop.
};

bool IsMissingWord(std::string_view cell, Spelling spelling);

// Whether the cell is empty, or a spelling such as "?", "NA", "null" or a dash.
inline bool IsMissing(std::string_view cell, Spelling spelling = Spelling::kAnyCase) {
  if (cell.empty()) return true;
  // One test of both conditions is predictable in a column of numbers and in one of hashes.
  const int signs_of_a_value =
      static_cast<int>(cell.size() > 4) + static_cast<int>(cell[0] >= '0' && cell[0] <= '9');
  return signs_of_a_value == 0 && IsMissingWord(cell, spelling);
}

// The one spelling of the cell's category. The result may point into `scratch`.
std::string_view Category(std::string_view cell, Spelling spelling, std::string& scratch);

// In lower case and one Unicode form, for comparing names and labels.
std::string Folded(std::string_view cell);

// Reads a word or a letter such as "Yes", "FALSE" or "t".
std::optional<bool> ParseFlagWord(std::string_view cell);

// Reads such a word, or the number 0 or 1.
std::optional<bool> ParseFlag(std::string_view cell);

}  // namespace tensorkeep::data
