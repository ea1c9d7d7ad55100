#include "data/infer/file_head.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "data/infer/table_sample.h"
#include "data/read/cells.h"
#include "data/read/format.h"
#include "data/read/sparse_record.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;

constexpr size_t kSampleRecords = 200;
constexpr uint64_t kSampleBytes = uint64_t{1} << 20;
constexpr std::string_view kSeparators = ",\t;|";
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
      {0, "\xff\xfe", "is UTF-16 or UTF-32 text; save it as UTF-8"},
      {0, "\xfe\xff", "is UTF-16 text; save it as UTF-8"},
      {0, "\x1f\x8b", "is gzipped twice; unpack it once with gunzip"},
      {0, "\x1f\x9d", "is packed by compress, and only gzip is read; unpack it with uncompress"},
      {4, "1AY&SY", "is bzip2, and only gzip is read; unpack it with bunzip2"},
      {0, "\xfd\x37zXZ", "is xz, and only gzip is read; unpack it with unxz"},
      {0, "\x28\xb5\x2f\xfd", "is zstd, and only gzip is read; unpack it with unzstd"},
      {0, "\x04\x22\x4d\x18", "is LZ4, and only gzip is read; unpack it with unlz4"},
      {0, "7z\xbc\xaf", "is a 7-Zip archive; unpack it"},
      {0, "PK\x03\x04", "is a zip archive or a workbook; unpack it, or save it as CSV"},
      {257, "ustar\0"sv, "is a tar archive; unpack it with tar -xf"},
      {257, "ustar  \0"sv, "is a tar archive; unpack it with tar -xf"},
      {0, "PAR1\x15", "is a Parquet file; save it as CSV"},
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

Sample ReadSample(const FileView& file, char separator, uint64_t begin,
                  Purpose purpose = Purpose::kLabelled) {
  RecordReader reader;
  reader.Start(file, separator, purpose, {.offset = begin}, file.size());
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
  for (const Line& line : lines) {
    if (const std::optional<Format> shape = SparseShape(line.text)) {
      if (shaped++ == 0) format = shape;
    } else if (!IsOneWord(line.text)) {
      ++others;
    }
  }
  if (shaped == 0 && others == 0 && known != Format::kTable) return known;
  return shaped >= others ? format : std::nullopt;
}

// Whether a line starts with a number or, for scoring, with a feature or a mark such as "?".
bool StartsLikeRecord(std::string_view line, Purpose purpose) {
  line.remove_prefix(line.find_first_not_of(" \t"));
  const std::string_view word = line.substr(0, line.find_first_of(" \t"));
  if (ParseNumber(word)) return true;
  return purpose == Purpose::kScoring && (IsMissing(word) || IsFeature(word));
}

FileHead SparseHead(const std::vector<Line>& lines, Format format, Purpose purpose,
                    uint64_t begin) {
  // Where labels are words, a title cannot be told from a damaged record.
  const auto is_title = [purpose](const Line& line) {
    return !StartsLikeRecord(line.text, purpose) && !SparseShape(line.text);
  };
  auto first = std::ranges::find_if_not(lines, is_title);
  if (first == lines.end() || !StartsLikeRecord(first->text, purpose)) first = lines.begin();
  return {.format = format,
          .first_record = first == lines.begin() ? FilePosition{begin} : first->position,
          .title_lines = static_cast<uint32_t>(first - lines.begin())};
}

TableSample SplitSample(const Sample& sample, char separator) {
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
absl::Status CheckWidth(const FileView& file, const Sample& sample, char separator) {
  for (const Line& line : sample.lines) {
    if (std::cmp_less(std::ranges::count(line.text, separator), kMaxColumns)) continue;
    return WithContext(CellSplitter().Split(line.text, separator),
                       Place{file.path(), line.position.line}.ToString());
  }
  return absl::OkStatus();
}

// Excel reads a first line such as "sep=;".
std::string_view CandidateSeparators(std::string_view first_line) {
  if (first_line.starts_with('"')) first_line.remove_prefix(1);
  const bool declared = first_line.size() > 4 && Folded(first_line.substr(0, 4)) == "sep=";
  return declared ? first_line.substr(4, 1) : kSeparators;
}

absl::StatusOr<std::optional<FileHead>> TableHead(const FileView& file, uint64_t begin,
                                                  const Line& first_line, const HeadHints& hints) {
  std::optional<TableSample> best;
  absl::Status unreadable;
  for (const char separator : CandidateSeparators(first_line.text)) {
    const Sample sample = ReadSample(file, separator, begin, hints.purpose);
    unreadable.Update(sample.status);
    if (sample.lines.empty() && sample.status.ok()) return std::nullopt;  // Only separators.
    unreadable.Update(CheckWidth(file, sample, separator));
    TableSample table = SplitSample(sample, separator);
    if (table.width() < 2 || (best && table.Fit() <= best->Fit())) continue;
    best = std::move(table);
    if (!sample.status.ok() && sample.lines.size() < 2) return sample.status;
  }
  if (best) return best->FindHead(hints);
  TK_RETURN_IF_ERROR(unreadable);
  return BadInput(
      "%s: %s is neither a LIBSVM record (label index:value ...) nor a row of cells "
      "with commas, tabs, semicolons or pipes between them",
      Place{file.path(), first_line.position.line}.ToString(), base::Quote(first_line.text));
}

}  // namespace

bool FileHead::IsHeader(std::string_view record) const {
  if (record.starts_with(kByteOrderMark)) record.remove_prefix(kByteOrderMark.size());
  return !header_line.empty() && record == header_line;
}

std::string FileHead::Describe() const {
  std::string text(is_criteo ? "Criteo"sv : separator == '\t' ? "TSV"sv : FormatName(format));
  if (format == Format::kTable && !is_criteo) {
    if (separator != ',' && separator != '\t') text += absl::StrFormat(" with '%c'", separator);
    text += has_header ? ", header" : ", no header";
  }
  if (title_lines == 0) return text;
  return absl::StrCat(text, ", ", title_lines, title_lines == 1 ? " title line" : " title lines",
                      " skipped");
}

absl::StatusOr<std::optional<FileHead>> ReadHead(const FileView& file, const HeadHints& hints) {
  TK_ASSIGN_OR_RETURN(const uint64_t begin, FindText(file));
  const Sample sample = ReadSample(file, kNoSeparator, begin);
  TK_RETURN_IF_ERROR(sample.status);
  if (sample.lines.empty()) {
    // Either there are only comments, or each row of a table starts with something like #ff0000.
    const Sample rows = ReadSample(file, ',', begin);
    const auto is_comment = [](const Line& line) { return line.text.starts_with("# "); };
    if (std::ranges::all_of(rows.lines, is_comment)) return std::nullopt;
    return TableHead(file, begin, rows.lines[0], hints);
  }
  if (const std::optional<Format> format = SparseFormat(sample.lines, hints.format)) {
    return SparseHead(sample.lines, *format, hints.purpose, begin);
  }
  return TableHead(file, begin, sample.lines[0], hints);
}

}  // namespace tensorkeep::data
