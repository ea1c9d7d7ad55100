#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tensorkeep::data {

// libFM files are LIBSVM files, and Criteo's are tables.
enum class Format : uint8_t { kTable, kLibsvm, kLibffm };

constexpr std::string_view FormatName(Format format) {
  if (format == Format::kTable) return "CSV";
  return format == Format::kLibsvm ? "LIBSVM" : "libFFM";
}

// In place of a separator: the file has LIBSVM-like records, with comments and without quotes.
inline constexpr char kNoSeparator = '\0';

// Records that are read to be scored need no label, and none may be passed over.
enum class Purpose : uint8_t { kLabelled, kScoring };

// How one file spells its records.
struct Dialect {
  char separator = kNoSeparator;
  uint32_t width = 0;               // Cells in a row.
  std::vector<uint32_t> positions;  // Each encoded column's cell; 0 for a column that is not read.
  Purpose purpose = Purpose::kLabelled;
};

}  // namespace tensorkeep::data
