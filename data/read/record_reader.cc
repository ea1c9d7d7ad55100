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
bool OpensCell(std::string_view before, std::string_view separator) {
  while (!before.empty() && !before.ends_with(separator) && IsBlank(before.back())) {
    before.remove_suffix(1);
  }
  return before.empty() || before.ends_with(separator);
}

// Whether a cell ends here, or may once more has been read.
bool EndsCell(const char* text, char separator) {
  while (*text != separator && IsBlank(*text)) ++text;
  return *text == separator || *text == '\n' || *text == '\r' || *text == '\0';
}

// The closing quote of the cell whose text starts at `text`, or the next NUL.
const char* FindClosingQuote(const char* text, Quoting quoting) {
  for (;; text += 2) {
    text += std::strcspn(text, quoting == Quoting::kBackslash ? "\"\\" : "\"");
    if (text[0] == '\0' || (text[0] == '"' && text[1] != '"')) return text;
    if (text[1] == '\0') return text + 1;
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

bool IsEmptyRow(std::string_view record, std::string_view separator) {
  return std::ranges::all_of(record, [separator](char c) {
    return IsBlank(c) || c == '"' || c == kDosEndOfFile || std::ranges::count(separator, c) > 0;
  });
}

}  // namespace

void RecordReader::Start(const FileView& file, std::string_view separator, FilePosition begin,
                         uint64_t end) {
  file_ = file;
  separator_ = separator;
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
    const size_t comment = separator_.empty() ? record_.find('#') : std::string_view::npos;
    record_ = record_.substr(0, comment);
    if (!IsEmptyRow(record_, separator_)) return true;
    if (comment == std::string_view::npos) follows_blank_line_ = true;
  }
  return false;
}

// From the cursor to a line break outside quotes, or to the first NUL.
RecordReader::Extent RecordReader::MeasureBuffered(Quoting quoting) const {
  const char* const start = buffer_.c_str() + cursor_;
  const char* const stops = quoting == Quoting::kNone ? "\n\r" : "\n\r\"";
  Extent extent;
  const char* at = start;
  for (;; ++at) {
    at += std::strcspn(at, stops);
    if (*at != '"') break;
    if (!OpensCell({start, at}, separator_)) continue;
    extent.has_quotes = true;
    at = FindClosingQuote(at + 1, quoting);
    extent.unclosed = *at == '\0';
    extent.malformed = !extent.unclosed && !EndsCell(at + 1, separator_.front());
    if (extent.unclosed || extent.malformed) break;
  }
  extent.size = static_cast<size_t>(at - start);
  return extent;
}

absl::StatusOr<RecordReader::Extent> RecordReader::Measure(Quoting quoting) {
  Extent extent = MeasureBuffered(quoting);
  // Two bytes must follow the record, to tell CR from CRLF.
  while (extent.size + 2 > Unread().size() && next_.offset + Unread().size() < end_ &&
         extent.size <= kMaxRecordBytes) {
    TK_RETURN_IF_ERROR(ReadMore());
    extent = MeasureBuffered(quoting);
  }
  if (Unread().substr(extent.size).starts_with('\0')) {
    return BadInput("%s: a NUL byte, so this is not UTF-8 text; if it is text, pass --encoding",
                    place().ToString());
  }
  return extent;
}

absl::Status RecordReader::CheckQuotes(const Extent& extent) const {
  if (extent.malformed) return absl::InvalidArgumentError("text after a closing quote");
  if (extent.unclosed) {
    return BadInput("%s: a quoted cell is %s; add its closing quote", place().ToString(),
                    extent.size > kMaxRecordBytes
                        ? absl::StrFormat("still open after %d MiB", kMaxRecordBytes >> 20)
                        : "never closed");
  }
  const std::string_view record = Unread().substr(0, extent.size);
  const uint64_t breaks = CountLineBreaks(record);
  if (breaks == 0 || !SwallowsRecords(record, separator_.front())) return absl::OkStatus();
  return BadInput(
      "%s: a quote opens a cell that takes in the next %d records; remove the quote, or "
      "close it on this line",
      place().ToString(), breaks);
}

absl::StatusOr<RecordReader::Extent> RecordReader::FindRecord() {
  if (separator_.empty()) return Measure(Quoting::kNone);
  TK_ASSIGN_OR_RETURN(const Extent doubled, Measure(Quoting::kDoubled));
  absl::Status usual = doubled.has_quotes ? CheckQuotes(doubled) : absl::OkStatus();
  if (usual.ok()) return doubled;
  TK_ASSIGN_OR_RETURN(const Extent escaped, Measure(Quoting::kBackslash));
  if (CheckQuotes(escaped).ok()) return escaped;
  // The splitter says what is wrong with a line, and a title may have any quotes.
  if (doubled.malformed || MayLackQuoting(separator_)) return Measure(Quoting::kNone);
  return usual;
}

absl::Status RecordReader::NextLine() {
  TK_ASSIGN_OR_RETURN(const Extent extent, FindRecord());
  if (extent.size > kMaxRecordBytes) {
    return BadInput("%s: the record is longer than %d MiB; put each record on a line of its own",
                    place().ToString(), kMaxRecordBytes >> 20);
  }
  record_ = Unread().substr(0, extent.size);
  const std::string_view after = Unread().substr(extent.size);
  const uint64_t inner_breaks = extent.has_quotes ? CountLineBreaks(record_) : 0;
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
