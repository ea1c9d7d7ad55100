#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "data/infer/column_profile.h"
#include "data/infer/columns.h"
#include "data/infer/profile.h"
#include "data/read/cells.h"
#include "data/values/numbers.h"

namespace tensorkeep::data {
namespace {

// An empty column gets a field if it has a name or is followed by others. Else a separator made it.
void DropFieldsOfPadding(Schema& schema) {
  bool is_at_end = true;
  for (auto column = schema.columns.rbegin(); column != schema.columns.rend(); ++column) {
    is_at_end = is_at_end && column->role == ColumnRole::kAwaited;
    const bool is_unnamed = column->name.empty() || column->name.starts_with("Unnamed: ");
    if (column->role == ColumnRole::kAwaited && is_unnamed && (is_at_end || schema.has_header)) {
      column->role = ColumnRole::kEmpty;
    }
  }
}

class TableProfile final : public RecordProfile {
 public:
  // `open_sets` are the columns that may have only new categories.
  TableProfile(Schema schema, const ProfileOptions& options, const std::set<size_t>& open_sets)
      : schema_(std::move(schema)),
        goal_(options.goal),
        date_order_(options.read.date_order),
        labels_(MakeLabelProfile(schema_.label, options)) {
    for (size_t i = 0; i < schema_.columns.size(); ++i) {
      const ColumnRole role = schema_.columns[i].role;
      if (role == ColumnRole::kLabel) {
        label_column_ = i;
      } else if (role == ColumnRole::kWeight) {
        weight_column_ = i;
      } else if (role == ColumnRole::kAwaited ? goal_ == ProfileGoal::kExtend
                                              : schema_.columns[i].is_read()) {
        features_.push_back({i, ProfileOf(i, open_sets.contains(i))});
      }
    }
  }

  absl::Status Add(std::string_view record, const Dialect& dialect, const Place& place) override {
    if (first_path_.empty()) first_path_ = place.path;
    TK_RETURN_IF_ERROR(splitter_.Split(record, dialect.separator, dialect.width));
    const std::span<const std::string_view> cells = splitter_.cells();
    if (const uint32_t at = dialect.positions[label_column_]; at != kNoCell) {
      TK_RETURN_IF_ERROR(labels_.Add(cells[at], place));
      if (schema_.label.objective == Objective::kRegression) {
        label_marks_.Add(ParseCellNumber(cells[at]) ? cells[at] : Undressed(cells[at]).value_or(""),
                         place);
      }
    }
    if (weight_column_ && dialect.positions[*weight_column_] != kNoCell) {
      TK_RETURN_IF_ERROR(AddWeight(cells[dialect.positions[*weight_column_]], place));
    }
    for (Feature& feature : features_) {
      const uint32_t at = dialect.positions[feature.column];
      if (at != kNoCell) feature.profile.Add(cells[at], place, labels_.last_class());
    }
    return absl::OkStatus();
  }

  absl::Status EndFile(Dialect& dialect) override {
    ColumnProfile::FileEvidence file;
    file.marks.Merge(label_marks_);
    file.marks.Merge(weight_marks_);
    for (const Feature& feature : features_) feature.profile.AddEvidenceTo(file);
    for (Feature& feature : features_) {
      TK_RETURN_IF_ERROR(feature.profile.EndFile(file, dialect.separator));
      feature.was_left_out |= dialect.positions[feature.column] == kNoCell;
    }
    TK_RETURN_IF_ERROR(std::exchange(label_marks_, {}).Check(file.marks, dialect.separator));
    TK_RETURN_IF_ERROR(std::exchange(weight_marks_, {}).Check(file.marks, dialect.separator));
    TK_ASSIGN_OR_RETURN(dialect.date_order, file.dates.Decide(date_order_));
    return absl::OkStatus();
  }

  absl::StatusOr<Schema> Finish(uint64_t records) override {
    TK_ASSIGN_OR_RETURN(schema_.label, labels_.Finish());
    if (weights_.count() > 0 && weights_.mean() == 0) {
      return BadInput("%s: every weight is 0", first_path_);
    }
    double scaled_values = 0;
    for (Feature& feature : features_) {
      Column& column = schema_.columns[feature.column];
      TK_ASSIGN_OR_RETURN(column, feature.profile.Finish());
      if (column.is_feature() && feature.was_left_out) {
        return BadInput("only some of the files have the column %s; add it to the others, empty",
                        ColumnName(schema_.columns, feature.column));
      }
      if (column.numeric.scaling) scaled_values += static_cast<double>(feature.profile.cells());
    }
    if (goal_ != ProfileGoal::kLearn) return std::move(schema_);
    if (std::ranges::none_of(schema_.columns, &Column::is_feature)) {
      return BadInput("%s: no feature is left: every column but the label is empty or ignored",
                      first_path_);
    }
    DropFieldsOfPadding(schema_);
    schema_.field_count = std::ranges::count_if(schema_.columns, &Column::has_field);
    schema_.mean_features_per_record =
        schema_.field_count + (scaled_values / static_cast<double>(records));
    return std::move(schema_);
  }

  double mean_weight() const override { return weights_.count() > 0 ? weights_.mean() : 1; }

 private:
  struct Feature {
    size_t column;
    ColumnProfile profile;
    bool was_left_out = false;  // Of some file.
  };

  ColumnProfile ProfileOf(size_t index, bool has_open_set) const {
    constexpr size_t kSampleOfAColumn = 256;
    constexpr size_t kSamplesInAll = size_t{1} << 16;
    Column column = schema_.columns[index];
    std::string name = ColumnName(schema_.columns, index);
    if (goal_ == ProfileGoal::kLearn || column.role == ColumnRole::kAwaited) {
      if (column.role == ColumnRole::kAwaited) column.role = ColumnRole::kUndecided;
      return {std::move(column), std::move(name),
              std::min(kSampleOfAColumn, kSamplesInAll / schema_.columns.size())};
    }
    using enum ColumnProfile::NewCategories;
    const auto for_scores = has_open_set ? kAllow : kRefuseIfAll;
    return {std::move(column), std::move(name),
            goal_ == ProfileGoal::kExtend ? kLearn : for_scores};
  }

  absl::Status AddWeight(std::string_view cell, const Place& place) {
    const std::optional<double> weight = ParseCellNumber(cell);
    if (!weight || !IsUsable(*weight) || *weight < 0) {
      return BadInput("the weight %s is not a number from 0; correct it", base::Quote(cell));
    }
    weights_.Add(*weight);
    weight_marks_.Add(cell, place);
    return absl::OkStatus();
  }

  Schema schema_;
  const ProfileGoal goal_;
  const std::optional<DateOrder> date_order_;
  CellSplitter splitter_;
  std::string first_path_;

  size_t label_column_ = 0;
  LabelProfile labels_;
  DecimalMarks label_marks_;
  std::optional<size_t> weight_column_;
  Moments weights_;
  DecimalMarks weight_marks_;
  std::vector<Feature> features_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RecordProfile>> MakeTableProfile(Schema schema,
                                                                const ProfileOptions& options) {
  std::vector<std::string> names;
  names.reserve(schema.columns.size());
  for (const Column& column : schema.columns) names.push_back(column.name);
  std::set<size_t> open_sets;
  for (const std::string& given : options.read.new_values) {
    TK_ASSIGN_OR_RETURN(const size_t column, FindColumn(names, "--new-values", given));
    open_sets.insert(column);
  }
  return std::make_unique<TableProfile>(std::move(schema), options, open_sets);
}

}  // namespace tensorkeep::data
