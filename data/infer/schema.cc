#include "data/infer/schema.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/json.h"
#include "base/text.h"
#include "data/read/checked_json.h"
#include "data/values/numbers.h"

namespace tensorkeep::data {

// An unknown name reads as the first entry, which IsValid() refuses.
NLOHMANN_JSON_SERIALIZE_ENUM(ColumnRole, {{ColumnRole::kUndecided, nullptr},
                                          {ColumnRole::kLabel, "label"},
                                          {ColumnRole::kCategorical, "categorical"},
                                          {ColumnRole::kNumeric, "numeric"},
                                          {ColumnRole::kWeight, "weight"},
                                          {ColumnRole::kList, "multi-valued"},
                                          {ColumnRole::kTime, "time"},
                                          {ColumnRole::kAwaited, "empty so far"},
                                          {ColumnRole::kIgnored, "ignored"},
                                          {ColumnRole::kEmpty, "empty"}})

namespace {

Json ToJson(const Scaling& scaling) { return Json::array({scaling.center, scaling.scale}); }
Scaling ScalingFrom(const Json& json) { return {.center = json.at(0), .scale = json.at(1)}; }

Json ToJson(const LabelCoding& label) {
  if (label.objective == Objective::kRegression) {
    return {{"mean", label.mean}, {"scale", label.scale}};
  }
  return {{"negative", label.negative},
          {"positive", label.positive},
          {"positive_share", label.positive_share}};
}

LabelCoding LabelFrom(const Json& json) {
  if (json.contains("mean")) {
    return {
        .objective = Objective::kRegression, .mean = json.at("mean"), .scale = json.at("scale")};
  }
  return {.negative = json.at("negative"),
          .positive = json.at("positive"),
          .positive_share = json.at("positive_share")};
}

Json ToJson(const Column& column) {
  Json json = {{"name", column.name}, {"role", column.role}};
  if (column.role == ColumnRole::kNumeric) json["bounds"] = column.numeric.bounds;
  if (column.numeric.scaling) json["scaling"] = ToJson(*column.numeric.scaling);
  if (column.spelling == Spelling::kKeepCase) json["keeps_case"] = true;
  if (column.is_flag) json["is_flag"] = true;
  if (column.has_only_numbers) json["has_only_numbers"] = true;
  if (column.splits_at_spaces) json["splits_at_spaces"] = true;
  if (!column.closed_set.empty()) {
    json["closed_set"] = column.closed_set;
    json["example"] = column.example;
  }
  return json;
}

Column ColumnFrom(const Json& json, int version) {
  Column column{.name = json.at("name"), .role = json.at("role")};
  if (column.role == ColumnRole::kNumeric) json.at("bounds").get_to(column.numeric.bounds);
  if (json.contains("scaling")) column.numeric.scaling = ScalingFrom(json.at("scaling"));
  if (json.value("keeps_case", false)) column.spelling = Spelling::kKeepCase;
  if (version == 1) column.spelling = Spelling::kVersion1;
  column.is_flag = json.value("is_flag", false);
  column.has_only_numbers = json.value("has_only_numbers", false);
  column.splits_at_spaces = json.value("splits_at_spaces", false);
  if (json.contains("closed_set")) {
    json.at("closed_set").get_to(column.closed_set);
    column.example = json.at("example");
  }
  return column;
}

std::optional<Schema> SchemaFrom(const Json& json) {
  Schema schema{.version = json.at("version"),
                .label = LabelFrom(json.at("label")),
                .field_count = json.at("field_count"),
                .mean_features_per_record = json.at("mean_features_per_record"),
                .has_header = json.at("has_header")};
  for (const Json& column : json.at("columns")) {
    schema.columns.push_back(ColumnFrom(column, schema.version));
  }
  for (const Json& entry : json.at("scalings")) {
    schema.scalings[entry.at(0).get<int64_t>()] = ScalingFrom(entry.at(1));
  }
  for (const Format format : {Format::kTable, Format::kLibsvm, Format::kLibffm}) {
    schema.format = format;
    if (json.at("format").get<std::string>() == FormatName(format)) return schema;
  }
  return std::nullopt;
}

bool IsValid(const Column& column) {
  return column.role != ColumnRole::kUndecided && std::ranges::is_sorted(column.numeric.bounds) &&
         column.numeric.scaling.value_or(Scaling{}).scale > 0;
}

bool IsValid(const Schema& schema) {
  if (schema.field_count == 0 || schema.label.scale <= 0) return false;
  if (schema.format != Format::kTable) {
    return schema.columns.empty() && schema.field_count <= kMaxFields &&
           std::ranges::all_of(schema.scalings, [](auto& entry) { return entry.second.scale > 0; });
  }
  return std::ranges::all_of(schema.columns,
                             [](const Column& column) { return IsValid(column); }) &&
         std::ranges::count(schema.columns, ColumnRole::kLabel, &Column::role) == 1 &&
         std::ranges::count(schema.columns, ColumnRole::kWeight, &Column::role) <= 1 &&
         std::ranges::any_of(schema.columns, &Column::is_feature) &&
         std::ranges::count_if(schema.columns, &Column::has_field) == schema.field_count;
}

}  // namespace

std::string RoleName(ColumnRole role) { return Json(role); }

std::string_view CategoryIn(const Column& column, std::string_view cell, std::string& scratch) {
  const std::optional<bool> flag = column.is_flag ? ParseFlag(cell) : std::nullopt;
  if (flag) return *flag ? "1" : "0";
  if (column.has_only_numbers && !std::ranges::all_of(cell, IsDigit)) {
    if (const auto number = ParseWholeNumber(cell)) return scratch = number->text;
    if (MayGroupThousands(cell)) {
      scratch = cell;
      std::erase_if(scratch, [](char c) { return !IsDigit(c) && c != '-'; });
      return scratch;
    }
    if (const auto number = ParseCellNumber(cell))
      return scratch = absl::StrFormat("%.17g", *number);
  }
  return Category(cell, column.spelling, scratch);
}

absl::StatusOr<double> QuantityIn(const Column& column, std::string_view cell) {
  const std::optional<bool> flag = column.is_flag ? ParseFlagWord(cell) : std::nullopt;
  if (flag) return *flag ? 1.0 : 0.0;
  return UsableCellNumber(cell);
}

std::string ColumnName(const std::vector<Column>& columns, size_t index) {
  const std::string& name = columns[index].name;
  if (name.empty()) return std::to_string(index + 1);
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  return name.size() < 100 && std::ranges::all_of(name, is_plain) ? name : base::Quote(name);
}

std::string Schema::Serialize() const {
  Json column_list = Json::array();
  for (const Column& column : columns) column_list.push_back(ToJson(column));
  Json scaling_list = Json::array();
  const std::map<int64_t, Scaling> sorted(scalings.begin(), scalings.end());
  for (const auto& [index, scaling] : sorted) {
    scaling_list.push_back(Json::array({index, ToJson(scaling)}));
  }
  const Json json = {{"version", version},
                     {"format", FormatName(format)},
                     {"label", ToJson(label)},
                     {"field_count", field_count},
                     {"mean_features_per_record", mean_features_per_record},
                     {"has_header", has_header},
                     {"columns", std::move(column_list)},
                     {"scalings", std::move(scaling_list)}};
  return base::DumpJson(json);
}

absl::StatusOr<Schema> Schema::Parse(std::string_view text) try {
  const Json json = Json::parse(text);
  if (const int version = json.at("version"); version < 1 || version > kEncodingVersion) {
    return BadInput("the feature encoding has version %d, and this build reads %d; use a newer one",
                    version, kEncodingVersion);
  }
  std::optional<Schema> schema = SchemaFrom(json);
  if (!schema || !IsValid(*schema))
    return BadInput("the feature encoding is damaged: inconsistent");
  return *std::move(schema);
} catch (const Json::exception& error) {
  return BadInput("the feature encoding is damaged: %s", error.what());
}

}  // namespace tensorkeep::data
