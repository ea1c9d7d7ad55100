#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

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

// Finds records by their number, counted through all files. It keeps the offset of every record
// until it is full, then of every second, every fourth and so on.
class RecordIndex {
 public:
  // Large data is asked for in runs that start at multiples of `run`. The offsets within those are
  // of little use, so they go long before there are `max_entries`.
  explicit RecordIndex(uint64_t run, size_t max_entries = size_t{1} << 23)
      : run_(run), max_entries_(max_entries) {}

  void AddRecord(uint64_t offset);
  void EndFile(uint64_t size);

  uint64_t records() const { return records_; }
  size_t entries() const { return offsets_.size(); }

  // Appends a range for each file that holds some of records [first, first + count).
  void Locate(uint64_t first, uint64_t count, std::vector<ByteRange>& ranges) const;

 private:
  struct File {
    uint64_t first_record = 0;
    uint64_t end_record = 0;
    uint64_t first_offset = 0;
    uint64_t size = 0;
  };

  uint64_t run_;
  size_t max_entries_;
  uint64_t records_ = 0;
  uint64_t stride_ = 1;
  std::deque<uint64_t> offsets_;  // Of record i * stride_, within its file.
  std::vector<File> files_;
  File current_;
};

}  // namespace tensorkeep::data
