#include "metrics/metrics_entry.h"

#include <array>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/json.h"

namespace tensorkeep::metrics {
namespace {

constexpr const char* kTimeFormat = "%Y-%m-%dT%H:%M:%E3SZ";

constexpr std::array<std::pair<const char*, std::optional<double> Metrics::*>, 4> kFields = {{
    {"auc", &Metrics::auc},
    {"logloss", &Metrics::logloss},
    {"accuracy", &Metrics::accuracy},
    {"rmse", &Metrics::rmse},
}};

}  // namespace

std::optional<MetricsEntry> MetricsEntry::Parse(std::string_view line) try {
  // An ordered object copies its members as it grows, and a deeply nested one overflows the stack.
  using Json = nlohmann::json;
  const Json json = Json::parse(line);
  for (const char* count : {"version", "records", "eval_records"}) {
    if (json.contains(count) && !json.at(count).is_number_integer()) return std::nullopt;
  }
  MetricsEntry entry{.version = json.at("version"), .records = json.at("records")};
  if (!absl::ParseTime(absl::RFC3339_full, json.at("time").get<std::string>(), &entry.time,
                       nullptr)) {
    return std::nullopt;
  }
  if (json.at("kind") == "train") {
    const Json& loss = json.at("loss");  // JSON has no NaN.
    entry.loss = loss.is_null() ? std::numeric_limits<double>::quiet_NaN() : loss.get<double>();
    return entry;
  }
  Metrics& metrics = entry.evaluation.emplace(Metrics{.records = json.at("eval_records")});
  const Json& values = json.at("metrics");
  if (json.value("named", false)) {
    metrics.named = values.get<std::map<std::string, double>>();
    return entry;
  }
  for (const auto& [name, field] : kFields) {
    if (values.contains(name)) metrics.*field = values.at(name).get<double>();
  }
  return entry;
} catch (const nlohmann::json::exception&) {
  return std::nullopt;
}

std::string MetricsEntry::ToLine() const {
  using Json = nlohmann::ordered_json;
  Json json = {{"kind", evaluation ? "eval" : "train"},
               {"version", version},
               {"records", records},
               {"time", absl::FormatTime(kTimeFormat, time, absl::UTCTimeZone())}};
  if (evaluation) {
    json["eval_records"] = evaluation->records;
    if (!evaluation->named.empty()) json["named"] = true;
    Json& values = json["metrics"] = Json(evaluation->named);
    for (const auto& [name, field] : kFields) {
      if (const std::optional<double> value = (*evaluation).*field) values[name] = *value;
    }
  } else {
    json["loss"] = loss;
  }
  return base::DumpJson(json) + "\n";
}

std::vector<std::pair<std::string, float>> MetricsEntry::Scalars() const {
  if (!evaluation) return {{"train/loss", static_cast<float>(loss)}};
  std::vector<std::pair<std::string, float>> scalars;
  for (const auto& [name, field] : kFields) {
    if (const std::optional<double> value = (*evaluation).*field) {
      scalars.emplace_back(absl::StrCat("eval/", name), static_cast<float>(*value));
    }
  }
  for (const auto& [name, value] : evaluation->named) {
    scalars.emplace_back("eval/" + name, static_cast<float>(value));
  }
  return scalars;
}

}  // namespace tensorkeep::metrics
