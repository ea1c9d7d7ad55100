#pragma once

#include <cstdint>

namespace tensorkeep::data {

// Consecutive records of one file: of those in the bytes [offset, offset + length), the `records`
// that follow the first `skip`. All five members must reach the reader.
struct ByteRange {
  uint32_t file = 0;  // A position in Dataset::files().
  uint64_t offset = 0;
  uint64_t length = 0;
  uint32_t skip = 0;  // Zero unless the data is too large for the index to hold every record.
  uint32_t records = 0;

  friend bool operator==(const ByteRange&, const ByteRange&) = default;
};

}  // namespace tensorkeep::data
