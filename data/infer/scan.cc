#include "data/infer/scan.h"

#include <absl/strings/str_join.h>

#include <memory>
#include <optional>
#include <utility>

#include "core/hash.h"
#include "data/infer/columns.h"
#include "data/infer/file_head.h"
#include "data/infer/profile.h"
#include "data/read/format.h"
#include "data/read/patterns.h"
#include "data/read/record_reader.h"
#include "data/read/sparse_record.h"
#include "data/read/spool.h"

namespace tensorkeep::data {
namespace {

constexpr uint64_t kProgressBytes = uint64_t{1} << 20;

// What the options and the first training file decide before any record is read.
absl::StatusOr<Schema> StartingSchema(const FileHead& head, const DataOptions& options) {
  Schema schema{.format = head.format, .label = {.objective = options.objective}};
  if (head.format == Format::kTable) {
    TK_ASSIGN_OR_RETURN(schema.columns, AssignRoles(head, options));
    schema.has_header = head.has_header;
  } else if ((!options.label.empty() && options.label != "1") || !options.ignore.empty() ||
             !options.categorical.empty()) {
    return BadInput("a %s file has no columns; drop --label, --ignore and --categorical",
                    FormatName(head.format));
  }
  return schema;
}

absl::StatusOr<Dialect> DialectOf(const FileHead& head, const Schema& schema, Purpose purpose) {
  if (head.format != schema.format) {
    return BadInput("it reads as %s, but the training data is %s", FormatName(head.format),
                    FormatName(schema.format));
  }
  return head.format == Format::kTable ? MatchColumns(schema, head, purpose)
                                       : Dialect{.purpose = purpose};
}

// Without labels, a blank line may be a record with no features. Guessing would shift the scores.
absl::Status CheckBlankLine(const RecordReader& reader, const Dialect& dialect) {
  if (dialect.purpose != Purpose::kScoring || dialect.separator != kNoSeparator ||
      !reader.follows_blank_line()) {
    return absl::OkStatus();
  }
  const std::string_view record = reader.record();
  if (!IsFeature(record.substr(record.find_first_not_of(" \t")))) return absl::OkStatus();
  return BadInput(
      "%s: a blank line comes before this record; remove it, or write 0 on it if it is a record "
      "with no features",
      reader.place().ToString());
}

absl::Status CheckSourceSize(const DataSource& source) {
  if (source.Serialize().size() <= kMaxSourceBytes) return absl::OkStatus();
  return BadInput(
      "the paths and columns of these %d files take more than %d MiB to list; join them into fewer",
      source.files.size(), kMaxSourceBytes >> 20);
}

class Scanner {
 public:
  Scanner(DataOptions options, Purpose purpose, RecordIndex index, ScanProgress progress)
      : options_(std::move(options)),
        progress_(std::move(progress)),
        hints_{.label_name = options_.label, .purpose = purpose},
        data_{.index = std::move(index)} {}

  // If this is not called, the first file starts a profile that learns.
  void StartProfile(const Schema& schema, ProfileGoal goal) {
    schema_ = schema;
    profile_ = MakeProfile(schema, goal);
    hints_.format = schema.format;
    for (const Column& column : schema.columns) {
      if (column.role == ColumnRole::kLabel) hints_.label_name = column.name;
      if (hints_.purpose == Purpose::kScoring && schema.has_header && column.is_feature()) {
        hints_.feature_names.push_back(column.name);
      }
    }
  }

  absl::StatusOr<ScannedData> Run(const std::vector<std::string>& patterns) && {
    TK_ASSIGN_OR_RETURN(const std::vector<std::string> paths, ExpandPatterns(patterns));
    for (const std::string& path : paths) {
      TK_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
      bytes_total_ += file.attributes().size;
    }
    for (const std::string& path : paths) TK_RETURN_IF_ERROR(ScanFile(path));
    const uint64_t records = data_.index.records();
    if (records == 0) return BadInput("there are no records in %s", absl::StrJoin(patterns, ", "));
    TK_RETURN_IF_ERROR(CheckSourceSize(data_.source));
    TK_ASSIGN_OR_RETURN(data_.schema, profile_->Finish(records));
    data_.warnings = profile_->warnings();
    return std::move(data_);
  }

 private:
  absl::Status ScanFile(const std::string& path) {
    TK_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(path));
    const uint64_t file_end = pass_begin_ + file.attributes().size;
    const absl::Status status = ScanContent(file, file_end);
    // A file that is still being written looks damaged, so that cause comes first.
    TK_RETURN_IF_ERROR(file.CheckUnchanged(file.attributes()));
    TK_RETURN_IF_ERROR(status);
    pass_begin_ = file_end;
    return Report(file_end);
  }

  absl::Status ScanContent(const InputFile& file, uint64_t file_end) {
    FileView text = file.bytes();
    SourceFile source{.path = std::string(text.path()), .attributes = file.attributes()};
    TK_ASSIGN_OR_RETURN(const bool gzipped, IsGzip(text));
    if (gzipped) {
      TK_ASSIGN_OR_RETURN(source.unpacked, Unpack(text));
      text = data_.spool->View(text.path(), *source.unpacked);
    }
    TK_ASSIGN_OR_RETURN(const std::optional<FileHead> head, ReadHead(text, hints_));
    if (!head || head->first_record.offset == text.size()) return absl::OkStatus();
    absl::StatusOr<Dialect> dialect = Admit(*head);
    TK_RETURN_IF_ERROR(WithContext(dialect.status(), source.path));
    source.dialect = *std::move(dialect);
    TK_RETURN_IF_ERROR(ScanRecords(text, source.dialect, *head, file_end));
    data_.source.files.push_back(std::move(source));
    data_.forms.insert(head->Describe() + (gzipped ? ", gzipped" : ""));
    return absl::OkStatus();
  }

  // Counts as the first half of the file's progress.
  absl::StatusOr<FileExtent> Unpack(const FileView& file) {
    if (!data_.spool) {
      absl::StatusOr<Spool> spool = Spool::Create();
      TK_RETURN_IF_ERROR(WithContext(spool.status(), std::string(file.path())));
      data_.source.spool = data_.spool.emplace(*std::move(spool)).address();
    }
    const uint64_t begin = std::exchange(pass_begin_, pass_begin_ + file.size() / 2);
    return data_.spool->Unpack(file, [&](uint64_t read) { return Report(begin + read / 2); });
  }

  absl::StatusOr<Dialect> Admit(const FileHead& head) {
    if (!profile_) {
      TK_ASSIGN_OR_RETURN(const Schema schema, StartingSchema(head, options_));
      StartProfile(schema, ProfileGoal::kLearn);
    }
    return DialectOf(head, schema_, hints_.purpose);
  }

  absl::Status ScanRecords(const FileView& text, const Dialect& dialect, const FileHead& head,
                           uint64_t pass_end) {
    RecordReader reader;
    reader.Start(text, dialect.separator, dialect.purpose, head.first_record, text.size());
    const double pace =
        static_cast<double>(pass_end - pass_begin_) / static_cast<double>(text.size());
    const uint64_t layout_hash = HashText(absl::StrJoin(head.names, "\n"));
    for (uint64_t reported = 0; reader.Next();) {
      if (head.IsHeader(reader.record())) {
        return BadInput("%s: the header again; remove it, or give the joined files one by one",
                        reader.place().ToString());
      }
      const absl::Status status = profile_->Add(reader.record(), dialect, reader.place());
      if (!status.ok()) return WithContext(status, reader.place().ToString());
      TK_RETURN_IF_ERROR(CheckBlankLine(reader, dialect));
      data_.fingerprint = HashCombine(data_.fingerprint, HashText(reader.record(), layout_hash));
      const uint64_t offset = reader.position().offset;
      data_.index.AddRecord(offset);
      if (offset - reported < kProgressBytes) continue;
      reported = offset;
      TK_RETURN_IF_ERROR(
          Report(pass_begin_ + static_cast<uint64_t>(pace * static_cast<double>(offset))));
    }
    profile_->EndFile(dialect);
    data_.index.EndFile(text.size());
    return reader.status();
  }

  absl::Status Report(uint64_t bytes_done) const {
    if (!progress_ || progress_(bytes_done, bytes_total_)) return absl::OkStatus();
    return absl::CancelledError("reading the data was cancelled");
  }

  DataOptions options_;
  ScanProgress progress_;
  HeadHints hints_;
  Schema schema_;  // As the profile started.
  std::unique_ptr<RecordProfile> profile_;
  ScannedData data_;
  uint64_t pass_begin_ = 0;  // The progress before the current pass over a file.
  uint64_t bytes_total_ = 0;
};

}  // namespace

absl::StatusOr<ScannedData> ScanToLearn(const std::vector<std::string>& patterns,
                                        const DataOptions& options, RecordIndex index,
                                        const ScanProgress& progress) {
  return Scanner(options, Purpose::kLabelled, std::move(index), progress).Run(patterns);
}

absl::StatusOr<ScannedData> ScanToCheck(const std::vector<std::string>& patterns,
                                        const Schema& schema, Purpose purpose, RecordIndex index,
                                        const ScanProgress& progress) {
  Scanner scanner({}, purpose, std::move(index), progress);
  scanner.StartProfile(schema, ProfileGoal::kCheck);
  TK_ASSIGN_OR_RETURN(ScannedData data, std::move(scanner).Run(patterns));
  data.schema = schema;
  return data;
}

}  // namespace tensorkeep::data
