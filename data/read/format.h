#pragma once

#include <absl/strings/str_format.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/read_options.h"
#include "tensorkeep/status.h"

// The formats of data files, their limits, and the errors for files that break them.
namespace tensorkeep::data {

// libFM files are LIBSVM files, and Criteo's are tables.
enum class Format : uint8_t { kTable, kLibsvm, kLibffm };

constexpr std::string_view FormatName(Format format) {
  if (format == Format::kTable) return "CSV";
  return format == Format::kLibsvm ? "LIBSVM" : "libFFM";
}

// Records that are read to be scored need no label, and none may be passed over.
enum class Purpose : uint8_t { kLabelled, kScoring };

// The position of a column that is not read.
inline constexpr uint32_t kNoCell = UINT32_MAX;

// How one file spells its records.
struct Dialect {
  std::string separator;  // Empty: the records are like LIBSVM's, with comments and without quotes.
  uint32_t width = 0;     // Cells in a row.
  std::vector<uint32_t> positions;  // Each encoded column's cell.
  Purpose purpose = Purpose::kLabelled;
  DateOrder date_order = DateOrder::kDayFirst;
};

// These limits bound the readers' memory, whatever a file holds. See docs/reference/data.md.
inline constexpr size_t kMaxRecordBytes = size_t{8} << 20;
inline constexpr size_t kMaxColumns = 16384;
inline constexpr uint32_t kMaxFields = 4096;  // In libFFM.
inline constexpr size_t kMaxFeaturesPerRecord = size_t{1} << 18;
inline constexpr size_t kMaxFeaturesPerBatch = size_t{1} << 26;

// A worker gets the lists of training and evaluation files, and the encoding, in one message.
inline constexpr size_t kMaxSourceBytes = size_t{20} << 20;

// A line of a file, or without a path a record's number, for messages.
struct Place {
  std::string ToString() const {
    return path.empty() ? absl::StrFormat("record %d", line)
                        : absl::StrFormat("%s, line %d", path, line);
  }

  std::string_view path;
  uint64_t line = 0;
};

template <class... Args>
absl::Status BadInput(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::InvalidArgumentError(absl::StrFormat(format, args...));
}

}  // namespace tensorkeep::data
