#include "data/encode/encoding.h"

#include <absl/strings/str_join.h>

#include <utility>

#include "base/text.h"
#include "data/encode/encoding_spec.h"
#include "data/infer/columns.h"

namespace tensorkeep::data {
namespace {

std::vector<std::string> NamesWithRole(const EncodingSpec& spec, ColumnRole role) {
  constexpr size_t kShown = 12;
  std::vector<std::string> names;
  for (size_t i = 0; i < spec.columns.size(); ++i) {
    if (spec.columns[i].role == role) names.push_back(ColumnName(spec.columns, i));
  }
  if (names.size() > kShown + 1) {
    names[kShown] = absl::StrCat("and ", names.size() - kShown, " more");
    names.resize(kShown + 1);
  }
  return names;
}

std::string DescribeLabel(const EncodingSpec& spec) {
  std::string text = "label: ";
  for (const std::string& name : NamesWithRole(spec, ColumnRole::kLabel)) {
    absl::StrAppend(&text, "column ", name, "; ");
  }
  const LabelCoding& label = spec.label;
  if (label.objective == Objective::kRegression) {
    return text + absl::StrFormat("mean %.4g, standard deviation %.4g", label.mean, label.scale);
  }
  return text + absl::StrFormat("%s is positive (%.3g%% of records), %s is negative",
                                base::Quote(label.positive), 100 * label.positive_share,
                                base::Quote(label.negative));
}

std::string DescribeSparseFeatures(const EncodingSpec& spec) {
  std::string text = absl::StrFormat("features: %.1f a record", spec.mean_features_per_record);
  if (spec.format == Format::kLibffm) absl::StrAppend(&text, " in ", spec.field_count, " fields");
  if (!spec.scalings.empty()) absl::StrAppend(&text, "; ", spec.scalings.size(), " rescaled");
  return text;
}

}  // namespace

Encoding::Encoding() : Encoding(EncodingSpec{}) {}
Encoding::Encoding(EncodingSpec spec)
    : spec_(std::make_shared<const EncodingSpec>(std::move(spec))) {}

Objective Encoding::objective() const { return spec_->label.objective; }
uint32_t Encoding::field_count() const { return spec_->field_count; }
double Encoding::mean_features_per_record() const { return spec_->mean_features_per_record; }
double Encoding::label_mean() const { return spec_->label.mean; }
double Encoding::label_scale() const { return spec_->label.scale; }

std::vector<std::string> Encoding::Describe() const {
  std::vector<std::string> lines = {DescribeLabel(*spec_)};
  if (spec_->format != Format::kTable) lines.push_back(DescribeSparseFeatures(*spec_));
  for (const auto& [role, topic] :
       {std::pair(ColumnRole::kNumeric, "numeric"),
        std::pair(ColumnRole::kCategorical, "categorical"),
        std::pair(ColumnRole::kIgnored, "ignored"), std::pair(ColumnRole::kEmpty, "empty")}) {
    const std::vector<std::string> names = NamesWithRole(*spec_, role);
    if (!names.empty()) lines.push_back(absl::StrCat(topic, ": ", absl::StrJoin(names, ", ")));
  }
  return lines;
}

}  // namespace tensorkeep::data
