#include "cli/output/job_json.h"

#include <nlohmann/json.hpp>

#include "base/json.h"

namespace tensorkeep::cli {
namespace {

using Json = nlohmann::ordered_json;

Json MetricsJson(const metrics::Metrics& metrics) {
  Json json(metrics.named);
  if (metrics.logloss) {
    json["auc"] = metrics.auc ? Json(*metrics.auc) : Json();
    json["logloss"] = *metrics.logloss;
  }
  if (metrics.accuracy) json["accuracy"] = *metrics.accuracy;
  if (metrics.rmse) json["rmse"] = *metrics.rmse;
  return json;
}

Json ResultJson(const master::JobOutcome& outcome, int64_t records) {
  const metrics::Metrics metrics = outcome.metrics.value_or(metrics::Metrics());
  return {{"state", "Succeeded"},
          {"version", outcome.version},
          {"records", records},
          {"eval_records", metrics.records},
          {"model_digest", outcome.model_digest},
          {"metrics", MetricsJson(metrics)}};
}

}  // namespace

std::string TrainJson(const master::JobOutcome& outcome, const std::string& exported) {
  Json json = ResultJson(outcome, outcome.records);
  Json& evaluations = json["evaluations"] = Json::array();
  for (const auto& [version, metrics] : outcome.evaluations) {
    evaluations.push_back({{"version", version}, {"metrics", MetricsJson(metrics)}});
  }
  if (const auto& best = outcome.best) {
    json["best"] = {{"version", best->version}, {"metrics", MetricsJson(best->metrics)}};
    json["stopped_early"] = outcome.stopped_early;
  }
  if (!exported.empty()) json["export"] = exported;
  return base::DumpJson(json);
}

std::string EvaluateJson(const master::JobOutcome& outcome) {
  return base::DumpJson(ResultJson(outcome, outcome.metrics.value_or(metrics::Metrics()).records));
}

std::string PredictJson(const master::JobOutcome& outcome, int64_t records,
                        const std::string& output) {
  return base::DumpJson({{"state", "Succeeded"},
                         {"version", outcome.version},
                         {"records", records},
                         {"model_digest", outcome.model_digest},
                         {"output", output}});
}

std::string InterruptedJson(master::ConditionType state, const std::string& message,
                            std::optional<Version> saved) {
  Json json = {{"state", master::ConditionName(state)}, {"error", message}};
  if (saved) json["version"] = *saved;
  return base::DumpJson(json);
}

std::string FailureJson(const std::string& error, const std::string& log) {
  Json json = {{"state", "Failed"}, {"error", error}};
  if (!log.empty()) json["log"] = log;
  return base::DumpJson(json);
}

std::string ClusterJson(const master::JobStatus& status) {
  Json listed = Json::array();
  for (const master::NodeStatus& info : status.nodes) {
    listed.push_back({{"role", launcher::RoleName(info.node.role)},
                      {"id", info.node.id},
                      {"pid", info.pid ? Json(*info.pid) : Json()}});
  }
  return base::DumpJson(
      {{"address", status.address}, {"version", status.version}, {"nodes", listed}});
}

std::string WithJobDir(const std::string& result, const std::string& job_dir) {
  Json json = Json::parse(result);
  json["job_dir"] = job_dir;
  return base::DumpJson(json);
}

}  // namespace tensorkeep::cli
