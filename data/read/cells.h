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

class CellSplitter {
 public:
  // Unquotes and trims the record's cells.
  absl::Status Split(std::string_view record, char separator);

  // The same, for a record that must have `width` cells. More are allowed if they are empty.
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

// A spelling such as "?", "NA", "null" or "NaN".
bool IsMissingWord(std::string_view cell);

inline bool IsMissing(std::string_view cell) {
  if (cell.empty()) return true;
  // One test of both conditions is predictable in a column of numbers and in one of hashes.
  const int signs_of_a_value =
      static_cast<int>(cell.size() > 4) + static_cast<int>(cell[0] >= '0' && cell[0] <= '9');
  return signs_of_a_value == 0 && IsMissingWord(cell);
}

// The commonest kind of number: digits alone, and few enough to be exact.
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

// With a decimal point. The result may be infinite or NaN.
std::optional<double> ParseNumber(std::string_view text);

// With a decimal point or comma. DecimalMarks tells whether a column's are safe to read so.
std::optional<double> ParseCellNumber(std::string_view cell);

// Small enough that sums of squares stay finite. False for NaN.
inline bool IsUsable(double value) { return value >= -1e100 && value <= 1e100; }

// The cell's usable number, or an error that says why there is none.
absl::StatusOr<double> UsableCellNumber(std::string_view cell);

// A quantity dressed for display: "$5", "12%", "1,234,567.8".
bool IsFormattedNumber(std::string_view cell);

// One spelling for the ways in which a program may save a category: UTF-8 for Windows-1252, LF for
// CRLF, "7" for "7.0" and "true" for "TRUE". The result may point into `scratch`.
std::string_view CanonicalCategory(std::string_view cell, std::string& scratch);
std::string_view CanonicalPlainCategory(std::string_view cell);  // Quicker, for a plain cell.

// The canonical spelling in lower case, for comparing names and labels.
std::string Folded(std::string_view cell);

}  // namespace tensorkeep::data
