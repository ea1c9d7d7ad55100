#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/status.h"

// The cells of a table, and the ways in which people spell them.
namespace tensorkeep::data {

inline bool IsBlank(char c) { return c == ' ' || c == '\t'; }

// Cuts records into cells, reusing its memory. For one thread at a time.
class CellSplitter {
 public:
  // Unquotes and trims the record's cells.
  absl::Status Split(std::string_view record, char separator);

  // Splits a record that must have `width` cells. More are allowed if they are empty.
  absl::Status Split(std::string_view record, char separator, size_t width);

  // Valid while the record is, and until the next call.
  std::span<const std::string_view> cells() const { return cells_; }

  // If true, the cells are printable ASCII, and had no quotes or blanks.
  bool plain() const { return plain_; }

 private:
  void SplitPlain(std::string_view record, char separator);
  std::string_view TakeQuoted(std::string_view& rest);

  std::vector<std::string_view> cells_;
  bool plain_ = false;
  std::string unquoted_;
};

// Whether the cell is a spelling such as "?", "NA", "null" or "NaN".
bool IsMissingWord(std::string_view cell);

inline bool IsMissing(std::string_view cell) {
  if (cell.empty()) return true;
  // One test of both conditions is predictable in a column of numbers and in one of hashes.
  const int signs_of_a_value =
      static_cast<int>(cell.size() > 4) + static_cast<int>(cell[0] >= '0' && cell[0] <= '9');
  return signs_of_a_value == 0 && IsMissingWord(cell);
}

// Parses the commonest kind of number: digits alone, and few enough to be exact.
inline std::optional<double> ParseDigits(std::string_view text) {
  constexpr size_t kMostDigits = 15;
  if (text.empty() || text.size() > kMostDigits) return std::nullopt;
  int64_t value = 0;
  for (const char c : text) {
    if (c < '0' || c > '9') return std::nullopt;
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

// The cell's usable number, or an error that says why there is none.
absl::StatusOr<double> UsableCellNumber(std::string_view cell);

// Whether the cell is a quantity dressed for display: "$5", "12%", "1,234,567.8".
bool IsFormattedNumber(std::string_view cell);

// One spelling for the ways in which a program may save a category: UTF-8 for Windows-1252, LF for
// CRLF, "7" for "7.0" and "true" for "TRUE". The result may point into `scratch`.
std::string_view CanonicalCategory(std::string_view cell, std::string& scratch);

// A quicker CanonicalCategory, for a cell that its splitter found plain.
std::string_view CanonicalPlainCategory(std::string_view cell);

// The canonical spelling in lower case, for comparing names and labels.
std::string Folded(std::string_view cell);

}  // namespace tensorkeep::data
