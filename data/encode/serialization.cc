// The JSON forms of an Encoding and of source files, kept in one file as the library is slow to
// compile.

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "data/encode/encoding.h"
#include "data/encode/encoding_spec.h"
#include "data/read/bad_input.h"
#include "data/read/limits.h"
#include "data/read/source.h"

namespace tensorkeep::data {

template <class T, class = void>
struct CheckedJsonValue : nlohmann::adl_serializer<T> {};

// The library would cast any number to an integer, which is undefined if it does not fit.
template <class T>
struct CheckedJsonValue<T, std::enable_if_t<std::is_integral_v<T> && !std::is_same_v<T, bool>>>
    : nlohmann::adl_serializer<T> {
  template <class AnyJson>
  static void from_json(const AnyJson& json, T& value) {
    const auto* natural = json.template get_ptr<const uint64_t*>();
    const auto* whole = json.template get_ptr<const int64_t*>();
    if (natural != nullptr ? !std::in_range<T>(*natural)
                           : whole == nullptr || !std::in_range<T>(*whole)) {
      throw AnyJson::out_of_range::create(406, "not a whole number in its range", nullptr);
    }
    nlohmann::from_json(json, value);
  }
};

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t,
                                  double, std::allocator, CheckedJsonValue>;

// An unknown name reads as the first entry, which IsValid() refuses.
NLOHMANN_JSON_SERIALIZE_ENUM(ColumnRole, {{ColumnRole::kUndecided, nullptr},
                                          {ColumnRole::kLabel, "label"},
                                          {ColumnRole::kCategorical, "categorical"},
                                          {ColumnRole::kNumeric, "numeric"},
                                          {ColumnRole::kIgnored, "ignored"},
                                          {ColumnRole::kEmpty, "empty"}})

namespace {

constexpr int kEncodingVersion = 1;
constexpr int kSourceVersion = 1;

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
  if (!column.spellings.empty()) json["spellings"] = column.spellings;
  return json;
}

Column ColumnFrom(const Json& json) {
  Column column{.name = json.at("name"), .role = json.at("role")};
  if (column.role == ColumnRole::kNumeric) json.at("bounds").get_to(column.numeric.bounds);
  if (json.contains("scaling")) column.numeric.scaling = ScalingFrom(json.at("scaling"));
  if (json.contains("spellings")) json.at("spellings").get_to(column.spellings);
  return column;
}

std::optional<EncodingSpec> SpecFrom(const Json& json) {
  EncodingSpec spec{.label = LabelFrom(json.at("label")),
                    .field_count = json.at("field_count"),
                    .mean_features_per_record = json.at("mean_features_per_record"),
                    .has_header = json.at("has_header")};
  for (const Json& column : json.at("columns")) spec.columns.push_back(ColumnFrom(column));
  for (const Json& entry : json.at("scalings")) {
    spec.scalings[entry.at(0).get<int64_t>()] = ScalingFrom(entry.at(1));
  }
  for (const Format format : {Format::kTable, Format::kLibsvm, Format::kLibffm}) {
    spec.format = format;
    if (json.at("format").get<std::string>() == FormatName(format)) return spec;
  }
  return std::nullopt;
}

bool IsValid(const Column& column) {
  return column.role != ColumnRole::kUndecided && std::ranges::is_sorted(column.numeric.bounds) &&
         column.numeric.scaling.value_or(Scaling{}).scale > 0;
}

bool IsValid(const EncodingSpec& spec) {
  if (spec.field_count == 0 || spec.label.scale <= 0) return false;
  if (spec.format != Format::kTable) {
    return spec.columns.empty() && spec.field_count <= kMaxFields &&
           std::ranges::all_of(spec.scalings, [](auto& entry) { return entry.second.scale > 0; });
  }
  return std::ranges::all_of(spec.columns, [](const Column& column) { return IsValid(column); }) &&
         std::ranges::count(spec.columns, ColumnRole::kLabel, &Column::role) == 1 &&
         std::ranges::count_if(spec.columns, &Column::is_feature) == spec.field_count;
}

Json ToJson(const SourceFile& file) {
  Json json = {{"path", absl::CEscape(file.path)},  // A path need not be UTF-8.
               {"size", file.stamp.size},
               {"modified_ns", file.stamp.modified_ns},
               {"separator", static_cast<uint8_t>(file.dialect.separator)},
               {"width", file.dialect.width},
               {"positions", file.dialect.positions},
               {"scoring", file.dialect.purpose == Purpose::kScoring}};
  if (file.unpacked) json["unpacked"] = Json::array({file.unpacked->offset, file.unpacked->size});
  return json;
}

absl::StatusOr<SourceFile> SourceFileFrom(const Json& json) {
  SourceFile file{.stamp = {.size = json.at("size"), .modified_ns = json.at("modified_ns")},
                  .dialect = {.separator = static_cast<char>(json.at("separator").get<uint8_t>()),
                              .width = json.at("width")}};
  json.at("positions").get_to(file.dialect.positions);
  if (json.at("scoring").get<bool>()) file.dialect.purpose = Purpose::kScoring;
  if (const auto text = json.find("unpacked"); text != json.end()) {
    file.unpacked = FileExtent{.offset = text->at(0), .size = text->at(1)};
  }
  if (!absl::CUnescape(json.at("path").get<std::string>(), &file.path)) {
    return BadInput("the list of data files is damaged: a path is badly escaped");
  }
  return file;
}

}  // namespace

std::string Encoding::Serialize() const {
  Json columns = Json::array();
  for (const Column& column : spec_->columns) columns.push_back(ToJson(column));
  Json scalings = Json::array();
  const std::map<int64_t, Scaling> sorted(spec_->scalings.begin(), spec_->scalings.end());
  for (const auto& [index, scaling] : sorted) {
    scalings.push_back(Json::array({index, ToJson(scaling)}));
  }
  const Json json = {{"version", kEncodingVersion},
                     {"format", FormatName(spec_->format)},
                     {"label", ToJson(spec_->label)},
                     {"field_count", spec_->field_count},
                     {"mean_features_per_record", spec_->mean_features_per_record},
                     {"has_header", spec_->has_header},
                     {"columns", std::move(columns)},
                     {"scalings", std::move(scalings)}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<Encoding> Encoding::Parse(std::string_view text) try {
  const Json json = Json::parse(text);
  if (const int version = json.at("version"); version != kEncodingVersion) {
    return BadInput("the feature encoding has version %d, and this build reads %d; use a newer one",
                    version, kEncodingVersion);
  }
  std::optional<EncodingSpec> spec = SpecFrom(json);
  if (!spec || !IsValid(*spec)) return BadInput("the feature encoding is damaged: inconsistent");
  return Encoding(*std::move(spec));
} catch (const Json::exception& error) {
  return BadInput("the feature encoding is damaged: %s", error.what());
}

std::string DataSource::Serialize() const {
  // A file at a time, as a tree of them all would take ten times the memory.
  std::string text = absl::StrCat(R"({"version":)", kSourceVersion, R"(,"files":[)");
  absl::StrAppend(
      &text,
      absl::StrJoin(files, ",",
                    [](std::string* out, const SourceFile& file) { *out += ToJson(file).dump(); }),
      "]");
  if (spool) {
    absl::StrAppendFormat(&text, R"(,"spool":[%d,%d,%d])", spool->pid, spool->descriptor,
                          spool->id);
  }
  return text + "}";
}

absl::StatusOr<DataSource> DataSource::Parse(std::string_view text) try {
  const Json json = Json::parse(text);
  if (json.at("version") != kSourceVersion) {
    return BadInput("the list of data files has another version; run the same build on every node");
  }
  DataSource source;
  for (const Json& entry : json.at("files")) {
    TK_ASSIGN_OR_RETURN(SourceFile file, SourceFileFrom(entry));
    source.files.push_back(std::move(file));
  }
  if (const auto found = json.find("spool"); found != json.end()) {
    source.spool =
        SpoolAddress{.pid = found->at(0), .descriptor = found->at(1), .id = found->at(2)};
  }
  return source;
} catch (const Json::exception& error) {
  return BadInput("the list of data files is damaged: %s", error.what());
}

}  // namespace tensorkeep::data
