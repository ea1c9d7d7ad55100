#include "data/infer/scan.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "core/hash.h"
#include "data/infer/columns.h"
#include "data/infer/file_head.h"
#include "data/infer/matching.h"
#include "data/infer/notation.h"
#include "data/infer/profile.h"
#include "data/infer/totals.h"
#include "data/read/bucket_files.h"
#include "data/read/format.h"
#include "data/read/patterns.h"
#include "data/read/record_reader.h"
#include "data/read/sparse_record.h"
#include "data/text/decoder.h"
#include "data/text/unpacker.h"
#include "s3/location.h"

namespace tensorkeep::data {
namespace {

constexpr uint64_t kProgressBytes = uint64_t{1} << 20;

// What the options and the first training file decide before any record is read.
absl::StatusOr<Schema> StartingSchema(const FileHead& head, const DataOptions& options) {
  Schema schema{.format = head.format, .label = {.objective = options.objective}};
  if (options.objective == Objective::kRegression && !options.positive.empty()) {
    return BadInput("regression has no positive label; drop --positive");
  }
  if (head.format == Format::kTable) {
    TK_ASSIGN_OR_RETURN(schema.columns, AssignRoles(head, options));
    schema.has_header = head.has_header;
  } else if ((!options.label.empty() && options.label != "1") || !options.ignore.empty() ||
             !options.categorical.empty() || !options.numeric.empty() ||
             !options.multi_valued.empty() || !options.weight.empty()) {
    return BadInput("a %s file has no columns; drop the flags that name some",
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
absl::Status CheckBlankLine(const RecordReader& reader, const Dialect& dialect, Format format) {
  if (dialect.purpose != Purpose::kScoring || format == Format::kTable ||
      !reader.follows_blank_line() || !IsFeature(FirstWord(reader.record()), format)) {
    return absl::OkStatus();
  }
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
  Scanner(DataOptions options, Purpose purpose, RecordIndex index, ScanOptions scan)
      : options_(std::move(options)),
        scan_(std::move(scan)),
        hints_{.label_name = options_.label, .purpose = purpose},
        unpacker_(scan_.read.charset),
        data_{.index = std::move(index)} {}

  // If this is not called, the first file starts a profile that learns.
  absl::Status StartProfile(const Schema& schema, ProfileGoal goal) {
    schema_ = schema;
    goal_ = goal;
    const ProfileOptions options = {goal, options_.positive, scan_.read};
    TK_ASSIGN_OR_RETURN(profile_, schema.format == Format::kTable
                                      ? MakeTableProfile(schema, options)
                                      : MakeSparseProfile(schema, options));
    hints_.format = schema.format;
    for (const Column& column : schema.columns) {
      if (column.role == ColumnRole::kLabel) hints_.label_name = column.name;
      if (hints_.purpose == Purpose::kScoring && schema.has_header && column.is_feature()) {
        hints_.feature_names.push_back(column.name);
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<ScannedData> Run(const std::vector<std::string>& patterns) && {
    TK_ASSIGN_OR_RETURN(const std::vector<ListedFile> files,
                        ExpandPatterns(patterns, [this](uint64_t) { return Report(0); }));
    for (const ListedFile& file : files) bytes_total_ += file.attributes.size;
    for (const ListedFile& file : files) TK_RETURN_IF_ERROR(ScanFile(file.path));
    const uint64_t records = data_.index.records();
    if (records == 0) return BadInput("there are no records in %s", absl::StrJoin(patterns, ", "));
    TK_ASSIGN_OR_RETURN(data_.schema, profile_->Finish(records));
    data_.source.charset = scan_.read.charset;
    data_.source.mean_weight = profile_->mean_weight();
    data_.spool = std::move(unpacker_.spool());
    if (data_.spool) data_.source.spool = data_.spool->address();
    TK_RETURN_IF_ERROR(CheckSourceSize(data_.source));
    return std::move(data_);
  }

 private:
  absl::Status ScanFile(const std::string& path) {
    const auto go_on = [this](uint64_t) { return Report(pass_begin_); };
    TK_ASSIGN_OR_RETURN(const InputFile file,
                        s3::IsUrl(path) ? buckets_.Download(path, go_on) : InputFile::Open(path));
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
    // Unpacking counts as the first half of the file's progress.
    TK_ASSIGN_OR_RETURN(const Unpacker::Text unpacked, unpacker_.Unpack(text, [&](uint64_t read) {
      return Report(pass_begin_ + (read / 2));
    }));
    source.unpacked = unpacked.extent;
    if (source.unpacked) {
      pass_begin_ += text.size() / 2;
      text = unpacker_.spool()->View(text.path(), *source.unpacked);
    }
    hints_.is_parquet = unpacked.is_parquet;
    hints_.separator = unpacked.is_parquet ? "," : scan_.read.separator;
    TK_ASSIGN_OR_RETURN(const std::optional<FileHead> head, ReadHead(text, hints_));
    if (!head || head->first_record.offset == text.size()) return absl::OkStatus();
    absl::StatusOr<Dialect> dialect = Admit(*head);
    TK_RETURN_IF_ERROR(WithContext(dialect.status(), source.path));
    source.dialect = *std::move(dialect);
    TK_ASSIGN_OR_RETURN(const bool has_total, ScanRecords(text, source.dialect, *head, file_end));
    TK_RETURN_IF_ERROR(profile_->EndFile(source.dialect));
    data_.forms.insert(absl::StrCat(head->Describe(), unpacked.form,
                                    has_total ? ", total skipped" : "",
                                    LacksWeights(source.dialect) ? ", unweighted" : ""));
    data_.source.files.push_back(std::move(source));
    return absl::OkStatus();
  }

  absl::StatusOr<Dialect> Admit(const FileHead& head) {
    for (const std::string& name : head.names) TK_RETURN_IF_ERROR(CheckUtf8(name));
    if (!profile_) {
      TK_ASSIGN_OR_RETURN(const Schema schema, StartingSchema(head, options_));
      TK_RETURN_IF_ERROR(StartProfile(schema, ProfileGoal::kLearn));
    }
    TK_ASSIGN_OR_RETURN(Dialect dialect, DialectOf(head, schema_, hints_.purpose));
    if (goal_ == ProfileGoal::kCheck || !LacksWeights(dialect)) return dialect;
    return BadInput("it lacks the column of weights that the other training data has");
  }

  bool LacksWeights(const Dialect& dialect) const {
    const auto weight = std::ranges::find(schema_.columns, ColumnRole::kWeight, &Column::role);
    return dialect.purpose == Purpose::kLabelled && weight != schema_.columns.end() &&
           dialect.positions[weight - schema_.columns.begin()] == kNoCell;
  }

  // Returns whether the file ends with totals.
  absl::StatusOr<bool> ScanRecords(const FileView& text, const Dialect& dialect,
                                   const FileHead& head, uint64_t pass_end) {
    RecordReader reader;
    reader.Start(text, dialect.separator, head.first_record, text.size());
    Sighting total;
    const double pace =
        static_cast<double>(pass_end - pass_begin_) / static_cast<double>(text.size());
    const uint64_t layout_hash = HashText(absl::StrJoin(head.names, "\n"));
    for (uint64_t reported = 0; reader.Next();) {
      if (head.IsHeader(reader.record())) {
        return BadInput("%s: the header again; remove it, or give the joined files one by one",
                        reader.place().ToString());
      }
      if (IsTotalRow(head, reader.record())) {
        total.Note(reader.record(), reader.place());
        continue;
      }
      if (total.seen()) {
        return BadInput("%s looks like a total, but records follow it; remove it", total.text);
      }
      absl::Status status = CheckUtf8(reader.record());
      if (status.ok()) status = profile_->Add(reader.record(), dialect, reader.place());
      if (!status.ok()) return WithContext(status, reader.place().ToString());
      TK_RETURN_IF_ERROR(CheckBlankLine(reader, dialect, head.format));
      data_.fingerprint = HashCombine(data_.fingerprint, HashText(reader.record(), layout_hash));
      const uint64_t offset = reader.position().offset;
      data_.index.AddRecord(offset);
      if (offset - reported < kProgressBytes) continue;
      reported = offset;
      TK_RETURN_IF_ERROR(
          Report(pass_begin_ + static_cast<uint64_t>(pace * static_cast<double>(offset))));
    }
    data_.index.EndFile(text.size());
    TK_RETURN_IF_ERROR(reader.status());
    return total.seen();
  }

  absl::Status Report(uint64_t bytes_done) const {
    if (!scan_.progress || scan_.progress(bytes_done, bytes_total_)) return absl::OkStatus();
    return absl::CancelledError("reading the data was cancelled");
  }

  DataOptions options_;
  ScanOptions scan_;
  HeadHints hints_;
  BucketFiles buckets_;
  Unpacker unpacker_;
  ProfileGoal goal_ = ProfileGoal::kLearn;
  Schema schema_;  // As the profile started.
  std::unique_ptr<RecordProfile> profile_;
  ScannedData data_;
  uint64_t pass_begin_ = 0;  // The progress before the current pass over a file.
  uint64_t bytes_total_ = 0;
};

}  // namespace

absl::StatusOr<ScannedData> ScanToLearn(const std::vector<std::string>& patterns,
                                        const DataOptions& options, RecordIndex index,
                                        const ScanOptions& scan) {
  return Scanner(options, Purpose::kLabelled, std::move(index), scan).Run(patterns);
}

absl::StatusOr<ScannedData> ScanToCheck(const std::vector<std::string>& patterns,
                                        const Schema& schema, ProfileGoal goal, Purpose purpose,
                                        RecordIndex index, const ScanOptions& scan) {
  Scanner scanner({}, purpose, std::move(index), scan);
  TK_RETURN_IF_ERROR(scanner.StartProfile(schema, goal));
  return std::move(scanner).Run(patterns);
}

}  // namespace tensorkeep::data
