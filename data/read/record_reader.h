#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "data/read/cells.h"
#include "data/read/format.h"
#include "data/read/input_file.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// A byte of a file, and its line.
struct FilePosition {
  uint64_t offset = 0;
  uint64_t line = 1;
};

// Cuts part of a file into records, passing over empty rows and comments. A record ends at LF,
// CRLF or CR, unless that is inside a quoted cell. The scan and the workers both use it, so they
// agree on what a record is.
class RecordReader {
 public:
  // `begin` is not inside a record. `file` must stay open while this is read.
  void Start(const FileView& file, std::string_view separator, FilePosition begin, uint64_t end);

  // Moves to the next record. False at the end, and when status() is an error.
  bool Next();
  const absl::Status& status() const { return status_; }

  std::string_view record() const { return record_; }  // Valid until the next call.
  FilePosition position() const { return position_; }  // Of the record, or of the error.
  Place place() const { return {file_.path(), position_.line}; }
  bool follows_blank_line() const { return follows_blank_line_; }

 private:
  struct Extent {
    size_t size = 0;
    bool has_quotes = false;
    bool unclosed = false;
    bool malformed = false;  // It ends early, at text after a closing quote.
  };

  std::string_view Unread() const { return std::string_view(buffer_).substr(cursor_); }
  Extent MeasureBuffered(Quoting quoting) const;
  absl::StatusOr<Extent> Measure(Quoting quoting);
  absl::Status CheckQuotes(const Extent& extent) const;
  absl::StatusOr<Extent> FindRecord();
  absl::Status NextLine();
  absl::Status ReadMore();

  FileView file_;
  std::string separator_;
  uint64_t end_ = 0;

  std::string buffer_;  // Its closing NUL stops strcspn.
  size_t cursor_ = 0;
  FilePosition next_;  // Of buffer_[cursor_].

  std::string_view record_;
  FilePosition position_;
  bool follows_blank_line_ = false;
  absl::Status status_;
};

}  // namespace tensorkeep::data
