#include "data/infer/file_head.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/text.h"
#include "base/utf8.h"
#include "data/infer/separators.h"
#include "data/infer/table_sample.h"
#include "data/read/cells.h"
#include "data/read/format.h"
#include "data/read/sparse_record.h"
#include "data/text/decoder.h"
#include "data/values/numbers.h"
#include "data/values/times.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;

constexpr size_t kSampleRecords = 200;
constexpr uint64_t kSampleBytes = uint64_t{1} << 20;
constexpr std::string_view kByteOrderMark = "\ufeff";

struct Line {
  std::string text;
  FilePosition position;
};

struct Sample {
  std::vector<Line> lines;
  FilePosition rest;    // The line after the sample, or the end of the file.
  absl::Status status;  // Why the line at `rest` could not be read.
};

// Empty if a file that starts so may be text.
std::string_view WhyNotText(std::string_view start) {
  struct Signature {
    size_t offset;
    std::string_view magic;
    std::string_view advice;
  };
  static constexpr auto kSignatures = std::to_array<Signature>({
      {0, "\x1f\x8b", "is gzipped twice; unpack it once with gunzip"},
      {0, "\x28\xb5\x2f\xfd", "is packed twice; unpack it once"},
      {0, "PAR1\x15", "is Parquet that has been packed again; unpack it"},
      {0, "\x1f\x9d", "is packed by compress, not gzip or zstd; unpack it with uncompress"},
      {4, "1AY&SY", "is bzip2, not gzip or zstd; unpack it with bunzip2"},
      {0, "\xfd\x37zXZ", "is xz, not gzip or zstd; unpack it with unxz"},
      {0, "\x04\x22\x4d\x18", "is LZ4, not gzip or zstd; unpack it with unlz4"},
      {0, "7z\xbc\xaf", "is a 7-Zip archive; unpack it"},
      {0, "PK\x03\x04", "is a zip archive or a workbook; unpack it, or save it as CSV"},
      {257, "ustar\0"sv, "is a tar archive; unpack it with tar -xf"},
      {257, "ustar  \0"sv, "is a tar archive; unpack it with tar -xf"},
      {0, "\xd0\xcf\x11\xe0", "is a workbook; save it as CSV"},
      {0, "ARROW1", "is an Arrow or Feather file; save it as Parquet"},
      {0, "{\"", "is JSON; save it as CSV"},
      {0, "[{", "is JSON; save it as CSV"},
  });
  for (const auto& [offset, magic, advice] : kSignatures) {
    if (offset < start.size() && start.substr(offset).starts_with(magic)) return advice;
  }
  return {};
}

// The offset of the text, after any byte-order mark.
absl::StatusOr<uint64_t> FindText(const FileView& file) {
  TK_ASSIGN_OR_RETURN(const std::string start, file.Peek(0, 512));
  if (const std::string_view advice = WhyNotText(start); !advice.empty()) {
    return BadInput("%s %s", file.path(), advice);
  }
  uint64_t offset = 0;
  while (start.substr(offset).starts_with(kByteOrderMark)) offset += kByteOrderMark.size();
  return offset;
}

Sample ReadSample(const FileView& file, std::string_view separator, uint64_t begin) {
  RecordReader reader;
  reader.Start(file, separator, {.offset = begin}, file.size());
  Sample sample;
  bool more = reader.Next();
  for (size_t bytes = 0; more && sample.lines.size() < kSampleRecords && bytes < kSampleBytes;
       more = reader.Next()) {
    sample.lines.push_back({std::string(reader.record()), reader.position()});
    bytes += reader.record().size();
  }
  sample.status = reader.status();
  sample.rest = more || !sample.status.ok() ? reader.position() : FilePosition{file.size()};
  return sample;
}

bool IsOneWord(std::string_view line) {
  const size_t word_end = line.find_first_of(" \t,;|", line.find_first_not_of(" \t"));
  return line.find_first_not_of(" \t", word_end) == std::string_view::npos;
}

std::optional<Format> SparseFormat(const std::vector<Line>& lines, std::optional<Format> known) {
  std::optional<Format> format;
  size_t shaped = 0;
  size_t others = 0;
  size_t times = 0;  // Lines like "1 09:30".
  const bool any_label = known.value_or(Format::kTable) != Format::kTable;
  for (const Line& line : lines) {
    if (const std::optional<Format> shape = SparseShape(line.text, any_label)) {
      if (shaped++ == 0) format = shape;
      const std::string_view text = TrimCell(line.text);
      times += ParseTime(TrimCell(text.substr(FirstWord(text).size())), {}) ? 1 : 0;
    } else if (!IsOneWord(line.text)) {
      ++others;
    }
  }
  if (shaped == 0 && others == 0 && known != Format::kTable) return known;
  return shaped >= others && (any_label || times < shaped) ? format : std::nullopt;
}

// Whether a line starts with a number or, for scoring, with a feature or a mark such as "?".
bool StartsLikeRecord(std::string_view line, Format format, Purpose purpose) {
  const std::string_view word = FirstWord(line);
  if (ParseNumber(word)) return true;
  return purpose == Purpose::kScoring && (IsMissing(word) || IsFeature(word, format));
}

FileHead SparseHead(const std::vector<Line>& lines, Format format, Purpose purpose,
                    uint64_t begin) {
  const auto starts_record = [=](const Line& line) {
    return StartsLikeRecord(line.text, format, purpose);
  };
  auto first = std::ranges::find_if(lines, [&](const Line& line) {
    return starts_record(line) || SparseShape(line.text, /*any_label=*/true);
  });
  // Where labels are words, a title cannot be told from a damaged record.
  if (first == lines.end() || !starts_record(*first)) first = lines.begin();
  return {.format = format,
          .first_record = first == lines.begin() ? FilePosition{begin} : first->position,
          .title_lines = static_cast<uint32_t>(first - lines.begin())};
}

TableSample SplitSample(const Sample& sample, std::string_view separator) {
  std::vector<TableSample::Row> rows;
  CellSplitter splitter;
  for (const Line& line : sample.lines) {
    TableSample::Row& row =
        rows.emplace_back(TableSample::Row{.text = line.text, .position = line.position});
    if (splitter.Split(line.text, separator).ok()) {
      row.cells.assign(splitter.cells().begin(), splitter.cells().end());
    }
  }
  return {std::move(rows), sample.rest, separator};
}

// Rows that are too wide make no table, which would hide the cause.
absl::Status CheckWidth(const FileView& file, const Sample& sample, std::string_view separator) {
  for (const Line& line : sample.lines) {
    if (std::cmp_less(std::ranges::count(line.text, separator[0]), kMaxColumns)) continue;
    return WithContext(CellSplitter().Split(line.text, separator),
                       Place{file.path(), line.position.line}.ToString());
  }
  return absl::OkStatus();
}

// Empty unless the line is like "sep=;", which Excel reads.
std::string_view DeclaredSeparator(std::string_view first_line) {
  if (first_line.starts_with('"')) first_line.remove_prefix(1);
  const bool declared = first_line.size() > 4 && Folded(first_line.substr(0, 4)) == "sep=";
  const std::string_view separator = declared ? base::FirstCharacters(first_line.substr(4), 1) : "";
  return IsValidSeparator(separator) ? separator : "";
}

absl::StatusOr<std::optional<FileHead>> TableHead(const FileView& file, uint64_t begin,
                                                  const Line& first_line, const HeadHints& hints) {
  const std::string_view known =
      hints.separator.empty() ? DeclaredSeparator(first_line.text) : hints.separator;
  std::vector<TableSample> tables;
  absl::Status unreadable;
  for (const std::string_view separator :
       known.empty() ? UsualSeparators() : std::span(&known, 1)) {
    const Sample sample = ReadSample(file, separator, begin);
    if (sample.lines.empty() && sample.status.ok()) return std::nullopt;  // Only separators.
    unreadable.Update(sample.status);
    if (separator != " ") unreadable.Update(CheckWidth(file, sample, separator));
    TableSample table = SplitSample(sample, separator);
    if (table.width() < 2) continue;
    if (!sample.status.ok() && sample.lines.size() < 2 && tables.empty()) return sample.status;
    if (!known.empty()) return table.FindHead(hints);
    tables.push_back(std::move(table));
  }
  const absl::StatusOr<const TableSample*> chosen = ChooseSeparator(tables);
  TK_RETURN_IF_ERROR(WithContext(chosen.status(), std::string(file.path())));
  if (*chosen != nullptr) return (*chosen)->FindHead(hints);
  TK_RETURN_IF_ERROR(unreadable);
  const std::string place = Place{file.path(), first_line.position.line}.ToString();
  TK_RETURN_IF_ERROR(WithContext(CheckUtf8(first_line.text), place));
  if (hints.is_parquet) return BadInput("%s has one column, and needs two or more", file.path());
  return BadInput(
      "%s: %s is neither a LIBSVM record (label index:value ...) nor a row of cells; if it has "
      "cells, pass --separator with what is between them",
      place, base::Quote(first_line.text));
}

}  // namespace

bool FileHead::IsHeader(std::string_view record) const {
  if (record.starts_with(kByteOrderMark)) record.remove_prefix(kByteOrderMark.size());
  return !header_line.empty() && record == header_line;
}

std::string FileHead::Describe() const {
  if (is_parquet) return "Parquet";
  std::string text(is_criteo ? "Criteo"sv : separator == "\t" ? "TSV"sv : FormatName(format));
  if (format == Format::kTable && !is_criteo) {
    if (separator != "," && separator != "\t") text += " with " + base::Quote(separator);
    text += has_header ? ", header" : ", no header";
  }
  if (title_lines == 0) return text;
  return absl::StrCat(text, ", ", title_lines, title_lines == 1 ? " title line" : " title lines",
                      " skipped");
}

absl::StatusOr<std::optional<FileHead>> ReadHead(const FileView& file, const HeadHints& hints) {
  TK_ASSIGN_OR_RETURN(const uint64_t begin, FindText(file));
  const Sample sample = ReadSample(file, hints.separator, begin);
  if (hints.separator.empty() || sample.lines.empty()) TK_RETURN_IF_ERROR(sample.status);
  if (sample.lines.empty()) {
    // Either there are only comments, or each row of a table starts with something like #ff0000.
    const Sample rows = ReadSample(file, hints.separator.empty() ? "," : hints.separator, begin);
    const auto is_comment = [](const Line& line) { return line.text.starts_with("# "); };
    if (std::ranges::all_of(rows.lines, is_comment)) return std::nullopt;
    return TableHead(file, begin, rows.lines[0], hints);
  }
  const std::optional<Format> format = SparseFormat(sample.lines, hints.format);
  if (format && hints.separator.empty()) {
    return SparseHead(sample.lines, *format, hints.purpose, begin);
  }
  return TableHead(file, begin, sample.lines[0], hints);
}

}  // namespace tensorkeep::data
