#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "tensorkeep/status.h"

// Numbers, as programs and people spell them.
namespace tensorkeep::data {

inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }

// Parses the commonest kind of number: digits alone, and few enough to be exact.
inline std::optional<double> ParseDigits(std::string_view text) {
  constexpr size_t kMostDigits = 15;
  if (text.empty() || text.size() > kMostDigits) return std::nullopt;
  int64_t value = 0;
  for (const char c : text) {
    if (!IsDigit(c)) return std::nullopt;
    value = (10 * value) + (c - '0');
  }
  return static_cast<double>(value);
}

// Parses a number with a decimal point. The result may be infinite or NaN.
std::optional<double> ParseNumber(std::string_view text);

// Parses a number with a decimal point or comma. DecimalMarks tells whether that is safe.
std::optional<double> ParseCellNumber(std::string_view cell);

// Whether a value is small enough that sums of squares stay finite. False for NaN.
inline bool IsUsable(double value) { return value >= -1e100 && value <= 1e100; }

// The plain text of a number that is dressed for display in a way that leaves no doubt: "$5",
// "1,081.92", "1'234". Not so "12%", or "101,205,300", which may be a list.
std::optional<std::string> Undressed(std::string_view cell);

// The cell's usable number, plain or dressed, or an error that says why there is none.
absl::StatusOr<double> UsableCellNumber(std::string_view cell);

// Whether the cell is a quantity dressed for display: "$5", "12%", "1,234,567.8".
bool IsFormattedNumber(std::string_view cell);

// Whether the cell could be a whole number in groups of three digits: "1,234", "2.000", "1 234".
bool MayGroupThousands(std::string_view cell);

struct WholeNumber {
  std::string text;  // Its digits without leading zeros, after any minus sign.
  bool in_float_notation = false;
  size_t unwritten_zeros = 0;  // At its end, where only an exponent has put them.
};

// Reads a whole number of any length exactly: "007", "7.0", "7.00e+02".
std::optional<WholeNumber> ParseWholeNumber(std::string_view cell);

}  // namespace tensorkeep::data
