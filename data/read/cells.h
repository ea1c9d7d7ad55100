#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorkeep/status.h"

namespace tensorkeep::data {

inline bool IsBlank(char c) { return c == ' ' || c == '\t'; }

// How a quote inside a quoted cell is written. Each record is read in the first way that fits it.
enum class Quoting : uint8_t {
  kDoubled,    // As in RFC 4180.
  kBackslash,  // As by Spark.
  kNone,       // No cell is quoted, so a quote is an ordinary character.
};

// Writers of commas and semicolons always quote. Those of other separators need not.
inline bool MayLackQuoting(std::string_view separator) {
  return separator != "," && separator != ";";
}

// Cuts records into cells, reusing its memory. For one thread at a time.
class CellSplitter {
 public:
  // Unquotes and trims the record's cells. A space as the separator stands for a run of them.
  absl::Status Split(std::string_view record, std::string_view separator) {
    return Split(record, separator, kAnyWidth);
  }

  // Splits a record that must have `width` cells. More are allowed if they are empty.
  absl::Status Split(std::string_view record, std::string_view separator, size_t width);

  // Valid while the record is, and until the next call.
  std::span<const std::string_view> cells() const { return cells_; }

 private:
  static constexpr size_t kAnyWidth = 0;

  void SplitPlain(std::string_view record, char separator);
  absl::Status SplitAs(std::string_view record, std::string_view separator, Quoting quoting,
                       bool in_runs);
  absl::StatusOr<std::string_view> TakeQuoted(std::string_view& rest, Quoting quoting);
  absl::Status FitTo(size_t width, std::string_view record);

  std::vector<std::string_view> cells_;
  std::string unquoted_;
};

// Without the blanks and the invisible characters at its ends.
std::string_view TrimCell(std::string_view text);

}  // namespace tensorkeep::data
