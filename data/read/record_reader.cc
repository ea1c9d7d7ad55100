#include "data/read/record_reader.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "data/read/cells.h"
#include "data/read/format.h"

namespace tensorkeep::data {
namespace {

constexpr size_t kChunkBytes = size_t{32} << 10;
constexpr char kDosEndOfFile = '\x1a';

// Elsewhere a quote is an ordinary character, as in: 24" screen.
bool OpensCell(const char* record, const char* quote, char separator) {
  while (quote != record && quote[-1] != separator && IsBlank(quote[-1])) --quote;
  return quote == record || quote[-1] == separator;
}

// The closing quote of the cell whose text starts at `text`, or the next NUL.
const char* FindClosingQuote(const char* text) {
  for (;; text += 2) {
    text += std::strcspn(text, "\"");
    if (text[0] == '\0' || text[1] != '"') return text;
  }
}

uint64_t CountLineBreaks(std::string_view text) {
  uint64_t count = 0;
  char previous = 0;
  for (const char c : text) {
    if (c == '\r' || (c == '\n' && previous != '\r')) ++count;
    previous = c;
  }
  return count;
}

// Two stray quotes make one cell of the records between them. Then every line of the record has as
// many separators as the whole of it has outside quotes.
bool SwallowsRecords(std::string_view record, char separator) {
  size_t outside = 0;
  bool quoted = false;
  for (const char c : record) {
    quoted ^= c == '"';
    outside += !quoted && c == separator ? 1 : 0;
  }
  if (outside < 2) return false;  // A text with one separator on each line is likely enough.
  for (size_t begin = 0; begin < record.size();) {
    const size_t end = std::min(record.find_first_of("\r\n", begin), record.size());
    const std::string_view line = record.substr(begin, end - begin);
    if (!line.empty() && std::cmp_not_equal(std::ranges::count(line, separator), outside))
      return false;
    begin = end + 1;
  }
  return true;
}

bool IsEmptyRow(std::string_view record, char separator) {
  return std::ranges::all_of(record, [separator](char c) {
    return c == separator || IsBlank(c) || c == '"' || c == kDosEndOfFile;
  });
}

}  // namespace

void RecordReader::Start(const FileView& file, char separator, Purpose purpose, FilePosition begin,
                         uint64_t end) {
  file_ = file;
  separator_ = separator;
  purpose_ = purpose;
  end_ = end;
  buffer_.clear();
  cursor_ = 0;
  next_ = position_ = begin;
  status_ = absl::OkStatus();
}

bool RecordReader::Next() {
  follows_blank_line_ = false;
  while (status_.ok() && next_.offset < end_) {
    position_ = next_;
    status_ = NextLine();
    if (!status_.ok()) break;
    const size_t comment = separator_ == kNoSeparator ? record_.find('#') : std::string_view::npos;
    record_ = record_.substr(0, comment);
    if (!IsEmptyRow(record_, separator_)) return true;
    if (purpose_ == Purpose::kScoring && record_.find(separator_) != std::string_view::npos)
      return true;
    if (comment == std::string_view::npos) follows_blank_line_ = true;
  }
  return false;
}

// From the cursor to a line break outside quotes, or to the first NUL.
RecordReader::Extent RecordReader::Measure() const {
  const char* const start = buffer_.c_str() + cursor_;
  const char* const stops = separator_ == kNoSeparator ? "\n\r" : "\n\r\"";
  Extent extent;
  const char* at = start;
  for (;; ++at) {
    at += std::strcspn(at, stops);
    if (*at != '"') break;
    if (!OpensCell(start, at, separator_)) continue;
    extent.has_quotes = true;
    at = FindClosingQuote(at + 1);
    extent.unclosed = *at == '\0';
    if (extent.unclosed) break;
  }
  extent.size = static_cast<size_t>(at - start);
  return extent;
}

absl::Status RecordReader::NextLine() {
  Extent extent = Measure();
  // Two bytes must follow the record, to tell CR from CRLF.
  while (extent.size + 2 > Unread().size() && next_.offset + Unread().size() < end_ &&
         extent.size <= kMaxRecordBytes) {
    TK_RETURN_IF_ERROR(ReadMore());
    extent = Measure();
  }
  const std::string_view after = Unread().substr(extent.size);
  if (after.starts_with('\0')) {
    return BadInput("%s: a NUL byte, so this is not a text file; save it as UTF-8 CSV or LIBSVM",
                    place().ToString());
  }
  if (extent.unclosed) {
    return BadInput("%s: a quoted cell is %s; add its closing quote", place().ToString(),
                    extent.size > kMaxRecordBytes
                        ? absl::StrFormat("still open after %d MiB", kMaxRecordBytes >> 20)
                        : "never closed");
  }
  if (extent.size > kMaxRecordBytes) {
    return BadInput("%s: the record is longer than %d MiB; put each record on a line of its own",
                    place().ToString(), kMaxRecordBytes >> 20);
  }
  record_ = Unread().substr(0, extent.size);
  const uint64_t inner_breaks = extent.has_quotes ? CountLineBreaks(record_) : 0;
  if (inner_breaks > 0 && SwallowsRecords(record_, separator_)) {
    return BadInput(
        "%s: a quote opens a cell that takes in the next %d records; remove the quote, or "
        "close it on this line",
        place().ToString(), inner_breaks);
  }
  const size_t consumed = extent.size + (after.starts_with("\r\n") ? 2 : after.empty() ? 0 : 1);
  cursor_ += consumed;
  next_.offset += consumed;
  next_.line += 1 + inner_breaks;
  return absl::OkStatus();
}

// At least doubles the unread text, so that measuring a long record again stays linear.
absl::Status RecordReader::ReadMore() {
  buffer_.erase(0, cursor_);
  cursor_ = 0;
  const size_t kept = buffer_.size();
  const uint64_t offset = next_.offset + kept;
  buffer_.resize(kept + std::min<uint64_t>(std::max(kChunkBytes, kept), end_ - offset));
  return file_.ReadAt(offset, std::span(buffer_).subspan(kept));
}

}  // namespace tensorkeep::data
