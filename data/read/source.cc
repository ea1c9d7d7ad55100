#include "data/read/source.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>

#include <utility>

#include "base/json.h"
#include "data/read/checked_json.h"

namespace tensorkeep::data {
namespace {

constexpr int kSourceVersion = 2;

Json ToJson(const SourceFile& file) {
  Json json = {{"path", absl::CEscape(file.path)},  // A path need not be UTF-8.
               {"size", file.attributes.size},
               {"modified_ns", file.attributes.modified_ns},
               {"separator", file.dialect.separator},
               {"width", file.dialect.width},
               {"positions", file.dialect.positions},
               {"scoring", file.dialect.purpose == Purpose::kScoring},
               {"month_first", file.dialect.date_order == DateOrder::kMonthFirst}};
  if (file.unpacked) json["unpacked"] = Json::array({file.unpacked->offset, file.unpacked->size});
  return json;
}

absl::StatusOr<SourceFile> SourceFileFrom(const Json& json) {
  SourceFile file{.attributes = {.size = json.at("size"), .modified_ns = json.at("modified_ns")},
                  .dialect = {.separator = json.at("separator"), .width = json.at("width")}};
  json.at("positions").get_to(file.dialect.positions);
  if (json.at("scoring").get<bool>()) file.dialect.purpose = Purpose::kScoring;
  if (json.at("month_first").get<bool>()) file.dialect.date_order = DateOrder::kMonthFirst;
  if (const auto text = json.find("unpacked"); text != json.end()) {
    file.unpacked = FileExtent{.offset = text->at(0), .size = text->at(1)};
  }
  if (!absl::CUnescape(json.at("path").get<std::string>(), &file.path)) {
    return BadInput("the list of data files is damaged: a path is badly escaped");
  }
  return file;
}

}  // namespace

std::string DataSource::Serialize() const {
  // A file at a time, as a tree of them all would take ten times the memory.
  std::string text = absl::StrCat(R"({"version":)", kSourceVersion, R"(,"charset":)",
                                  base::DumpJson(Json(charset)), R"(,"mean_weight":)",
                                  base::DumpJson(Json(mean_weight)), R"(,"files":[)");
  absl::StrAppend(&text,
                  absl::StrJoin(files, ",",
                                [](std::string* out, const SourceFile& file) {
                                  *out += base::DumpJson(ToJson(file));
                                }),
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
  DataSource source{.charset = json.at("charset"), .mean_weight = json.at("mean_weight")};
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
