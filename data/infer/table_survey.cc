#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "data/encode/numeric.h"
#include "data/infer/columns.h"
#include "data/infer/decimal_marks.h"
#include "data/infer/survey.h"
#include "data/read/cells.h"

namespace tensorkeep::data {
namespace {

// Spellings are compared in each file's first records only, which keeps the scan quick.
constexpr uint64_t kSpelledRecords = 4096;
constexpr size_t kSpellingsPerColumn = 64;
constexpr size_t kSpellingsInAll = 16384;
constexpr size_t kMostWarnings = 5;

// The evidence on whether a column holds quantities. Its faults are reported only if it does.
struct ColumnSurvey {
  bool SeemsNumeric() const {
    // Hashes such as 05839127 and 4e210458 read as numbers, and may be a column's commonest.
    const bool hashes = hex_words > 0 && hex_words == words && hex_numbers == numbers;
    return !hashes && numbers + formatted > words;
  }

  uint64_t numbers = 0;
  uint64_t hex_numbers = 0;
  uint64_t formatted = 0;
  uint64_t words = 0;
  uint64_t hex_words = 0;
  NumericSurvey values;
  DecimalMarks marks;  // In the current file.
  absl::Status first_fault;
  std::string respelling;  // The warning about the first.
};

class TableSurvey final : public RecordSurvey {
 public:
  TableSurvey(EncodingSpec spec, SurveyGoal goal)
      : spec_(std::move(spec)),
        labels_(MakeLabelSurvey(spec_.label, goal)),
        surveys_(spec_.columns.size()),
        learns_(goal == SurveyGoal::kLearn) {}

  absl::Status Add(std::string_view record, const Dialect& dialect, const Place& place) override {
    if (first_path_.empty()) first_path_ = place.path;
    TK_RETURN_IF_ERROR(splitter_.Split(record, dialect.separator, dialect.width));
    for (size_t i = 0; i < surveys_.size(); ++i) {
      const std::string_view cell = splitter_.cells()[dialect.positions[i]];
      const ColumnRole role = spec_.columns[i].role;
      if (role == ColumnRole::kLabel && dialect.purpose == Purpose::kLabelled) {
        TK_RETURN_IF_ERROR(labels_.Add(cell, place));
        if (HoldsNumbers(i)) surveys_[i].marks.Add(cell, place);
      } else if (role == ColumnRole::kUndecided && !IsMissing(cell)) {
        Observe(i, cell, place);
      } else if (role == ColumnRole::kNumeric && !IsMissing(cell)) {
        TK_RETURN_IF_ERROR(CheckNumber(i, cell, place));
      }
    }
    if (records_in_file_++ < kSpelledRecords) CompareSpellings(dialect, place);
    ++records_;
    return absl::OkStatus();
  }

  void EndFile(const Dialect& dialect) override {
    records_in_file_ = 0;
    DecimalMarks file;
    for (size_t i = 0; i < surveys_.size(); ++i) {
      if (HoldsNumbers(i)) file.Merge(surveys_[i].marks);
    }
    for (ColumnSurvey& survey : surveys_) {
      survey.first_fault.Update(std::exchange(survey.marks, {}).Check(file, dialect.separator));
    }
  }

  absl::StatusOr<EncodingSpec> Finish(uint64_t records) override {
    TK_ASSIGN_OR_RETURN(spec_.label, labels_.Finish());
    spec_.field_count = 0;
    double scaled_values = 0;
    for (size_t i = 0; i < surveys_.size(); ++i) {
      if (HoldsNumbers(i)) TK_RETURN_IF_ERROR(surveys_[i].first_fault);
      Column& column = spec_.columns[i];
      if (column.role == ColumnRole::kUndecided) Decide(surveys_[i], column);
      if (column.role != ColumnRole::kCategorical) {
        column.spellings.clear();
      } else if (!surveys_[i].respelling.empty() && warnings_.size() < kMostWarnings) {
        warnings_.push_back(surveys_[i].respelling);
      }
      if (column.is_feature()) ++spec_.field_count;
      if (column.numeric.scaling) scaled_values += static_cast<double>(surveys_[i].numbers);
    }
    if (spec_.field_count == 0) {
      return BadInput("%s: no feature is left: every column but the label is empty or ignored",
                      first_path_);
    }
    spec_.mean_features_per_record =
        spec_.field_count + scaled_values / static_cast<double>(records);
    return std::move(spec_);
  }

  std::vector<std::string> warnings() const override { return warnings_; }

 private:
  bool HoldsNumbers(size_t column) const {
    const ColumnRole role = spec_.columns[column].role;
    if (role == ColumnRole::kLabel) return spec_.label.objective == Objective::kRegression;
    return role == ColumnRole::kNumeric ||
           (role == ColumnRole::kUndecided && surveys_[column].SeemsNumeric());
  }

  void Observe(size_t column, std::string_view cell, const Place& place) {
    ColumnSurvey& survey = surveys_[column];
    const std::optional<double> value = ParseCellNumber(cell);
    const uint64_t hex = IsHexId(cell) ? 1 : 0;
    if (value) {
      ++survey.numbers;
      survey.hex_numbers += hex;
    } else if (IsFormattedNumber(cell)) {
      ++survey.formatted;
    } else {
      ++survey.words;
      survey.hex_words += hex;
    }
    if (value && IsUsable(*value)) {
      survey.values.Add(*value);
      survey.marks.Add(cell, place);
    } else if (survey.first_fault.ok()) {
      const std::string name = ColumnName(spec_.columns, column);
      survey.first_fault = BadInput(
          "%s: %s, and column %s is mostly numeric; correct the cell or leave it empty, or pass "
          "--categorical %s or --ignore %s",
          place.ToString(), UsableCellNumber(cell).status().message(), name, name, name);
    }
  }

  absl::Status CheckNumber(size_t column, std::string_view cell, const Place& place) {
    if (const absl::StatusOr<double> value = UsableCellNumber(cell); !value.ok()) {
      return BadInput("%s, and column %s was numeric in training; correct it or leave it empty",
                      value.status().message(), ColumnName(spec_.columns, column));
    }
    surveys_[column].marks.Add(cell, place);
    return absl::OkStatus();
  }

  void CompareSpellings(const Dialect& dialect, const Place& place) {
    // Only the first records of all are learnt, so that splitting the files changes nothing.
    const size_t room = learns_ && records_ < kSpelledRecords
                            ? std::min(kSpellingsPerColumn, kSpellingsInAll / surveys_.size())
                            : 0;
    std::string scratch;
    for (size_t i = 0; i < surveys_.size(); ++i) {
      Column& column = spec_.columns[i];
      if (column.role != ColumnRole::kCategorical && column.role != ColumnRole::kUndecided)
        continue;
      const std::string_view cell = splitter_.cells()[dialect.positions[i]];
      if (IsMissing(cell)) continue;
      const std::string_view category = CanonicalCategory(cell, scratch);
      if (!IsRespelled(category, column.spellings, room) || !surveys_[i].respelling.empty())
        continue;
      surveys_[i].respelling = absl::StrFormat(
          "%s: %s in column %s differs from a category of the training data only in letter case, "
          "Unicode form or a full stop, and counts as another; if they are one, spell them alike",
          place.ToString(), base::Quote(category), ColumnName(spec_.columns, i));
    }
  }

  static void Decide(const ColumnSurvey& survey, Column& column) {
    if (survey.SeemsNumeric()) {
      column.role = ColumnRole::kNumeric;
      column.numeric = survey.values.Finish();
    } else {
      column.role = survey.words > 0 ? ColumnRole::kCategorical : ColumnRole::kEmpty;
    }
  }

  EncodingSpec spec_;
  LabelSurvey labels_;
  std::vector<ColumnSurvey> surveys_;
  bool learns_;
  CellSplitter splitter_;
  std::string first_path_;
  uint64_t records_ = 0;
  uint64_t records_in_file_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace

std::unique_ptr<RecordSurvey> MakeTableSurvey(EncodingSpec spec, SurveyGoal goal) {
  return std::make_unique<TableSurvey>(std::move(spec), goal);
}

}  // namespace tensorkeep::data
