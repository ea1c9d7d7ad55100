#include "data/encode/encoding.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "data/infer/schema.h"

namespace tensorkeep::data {
namespace {

std::vector<std::string> NamesWithRole(const Schema& schema, ColumnRole role) {
  constexpr size_t kShown = 12;
  std::vector<std::string> names;
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    if (schema.columns[i].role == role) names.push_back(ColumnName(schema.columns, i));
  }
  if (names.size() > kShown + 1) {
    names[kShown] = absl::StrCat("and ", names.size() - kShown, " more");
    names.resize(kShown + 1);
  }
  return names;
}

std::string DescribeLabel(const Schema& schema) {
  std::string text = "label: ";
  for (const std::string& name : NamesWithRole(schema, ColumnRole::kLabel)) {
    absl::StrAppend(&text, "column ", name, "; ");
  }
  const LabelCoding& label = schema.label;
  if (label.objective == Objective::kRegression) {
    return text + absl::StrFormat("mean %.4g, standard deviation %.4g", label.mean, label.scale);
  }
  return text + absl::StrFormat("%s is positive (%.3g%% of records), %s is negative",
                                base::Quote(label.positive), 100 * label.positive_share,
                                base::Quote(label.negative));
}

std::string DescribeSparseFeatures(const Schema& schema) {
  std::string text = absl::StrFormat("features: %.1f a record", schema.mean_features_per_record);
  if (schema.format == Format::kLibffm)
    absl::StrAppend(&text, " in ", schema.field_count, " fields");
  if (!schema.scalings.empty()) absl::StrAppend(&text, "; ", schema.scalings.size(), " rescaled");
  return text;
}

}  // namespace

Encoding::Encoding() : Encoding(Schema{}) {}
Encoding::Encoding(Schema schema) : schema_(std::make_shared<const Schema>(std::move(schema))) {}

std::string Encoding::Serialize() const { return schema_->Serialize(); }

absl::StatusOr<Encoding> Encoding::Parse(std::string_view text) {
  TK_ASSIGN_OR_RETURN(Schema schema, Schema::Parse(text));
  return Encoding(std::move(schema));
}

Objective Encoding::objective() const { return schema_->label.objective; }
uint32_t Encoding::field_count() const { return schema_->field_count; }
double Encoding::mean_features_per_record() const { return schema_->mean_features_per_record; }
int64_t Encoding::awaited_columns() const {
  return std::ranges::count(schema_->columns, ColumnRole::kAwaited, &Column::role);
}
double Encoding::label_mean() const { return schema_->label.mean; }
double Encoding::label_scale() const { return schema_->label.scale; }

std::vector<std::string> Encoding::Describe() const {
  std::vector<std::string> lines = {DescribeLabel(*schema_)};
  if (schema_->format != Format::kTable) lines.push_back(DescribeSparseFeatures(*schema_));
  using enum ColumnRole;
  for (const ColumnRole role :
       {kWeight, kNumeric, kCategorical, kList, kTime, kIgnored, kAwaited, kEmpty}) {
    const std::vector<std::string> names = NamesWithRole(*schema_, role);
    if (names.empty()) continue;
    lines.push_back(absl::StrCat(RoleName(role), ": ", absl::StrJoin(names, ", ")));
  }
  if (schema_->format == Format::kTable && schema_->version == 1) {
    lines.emplace_back("encoding: version 1, in which a category or a date has only one spelling");
  }
  return lines;
}

}  // namespace tensorkeep::data
