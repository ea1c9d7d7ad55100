#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <optional>
#include <span>

#include "base/json.h"
#include "base/text.h"
#include "inference/endpoints.h"
#include "inference/requests.h"

namespace tensorkeep::inference {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kJsonSizeHeader = "Inference-Header-Content-Length";

http::Reply JsonReply(const Json& body, int status = 200) {
  return {status, "application/json", base::DumpJson(body)};
}

http::Reply ErrorReply(int status, const std::string& why) {
  return JsonReply({{"error", why}}, status);
}

int HttpStatusOf(const absl::Status& status) {
  if (status.ok()) return 200;
  if (absl::IsInvalidArgument(status) || absl::IsFailedPrecondition(status)) return 400;
  if (absl::IsNotFound(status)) return 404;
  return absl::IsUnavailable(status) ? 503 : 500;
}

http::Reply ErrorReply(const absl::Status& error) {
  return ErrorReply(HttpStatusOf(error), std::string(error.message()));
}

// A probe goes by the status alone.
http::Reply ReadyReply(const absl::Status& ready, Json body) {
  body["ready"] = ready.ok();
  if (!ready.ok()) body["error"] = std::string(ready.message());
  return JsonReply(body, HttpStatusOf(ready));
}

Json ListOf(const auto& repeated) {
  Json list = Json::array();
  for (const auto& item : repeated) list.push_back(item);
  return list;
}

Json TensorsJson(const auto& tensors) {
  Json list = Json::array();
  for (const auto& tensor : tensors) {
    list.push_back({{"name", tensor.name()},
                    {"datatype", tensor.datatype()},
                    {"shape", ListOf(tensor.shape())}});
  }
  return list;
}

// Written by hand, so that each score has the digits that `predict` prints.
http::Reply ScoresReply(const Scores& scores) {
  std::string json = absl::StrCat(
      R"({"model_name":")", kModelName, R"(","model_version":")", scores.version, R"(","id":)",
      base::DumpJson(Json(scores.request.id)), R"(,"outputs":[{"name":")", kOutputName,
      R"(","datatype":"FP32","shape":[)", scores.values.size(), "],");
  if (scores.request.wants_raw_output) {
    const std::string raw = scores.RawValues();
    absl::StrAppend(&json, R"("parameters":{"binary_data_size":)", raw.size(), "}}]}");
    return {200,
            "application/octet-stream",
            json + raw,
            {{kJsonSizeHeader, absl::StrCat(json.size())}}};
  }
  json += R"("data":[)";
  for (const float score : scores.values) {
    absl::StrAppend(&json, json.back() == '[' ? "" : ",", base::Shortest(score));
  }
  return {200, "application/json", json + "]}]}"};
}

class RestEndpoint {
 public:
  RestEndpoint(InferenceService& service, rpc::CallObserver observer)
      : service_(service), observer_(std::move(observer)) {}

  http::Reply operator()(const http::Request& request) const {
    const std::vector<std::string> steps = absl::StrSplit(request.path, '/', absl::SkipEmpty());
    std::span<const std::string> rest = steps;
    const auto take = [&rest](std::string_view step, size_t with_more = 0) {
      const bool found = rest.size() > with_more && rest.front() == step;
      if (found) rest = rest.subspan(1);
      return found;
    };
    const auto take_any = [&rest]() -> std::string_view {
      return std::exchange(rest, rest.subspan(1)).front();
    };
    std::optional<ModelPath> model;
    if (!take("v2")) return NoSuchPath();
    if (take("models", 1)) model = {take_any()};
    if (model && take("versions", 1)) model->version = take_any();
    const bool health = !model && take("health", 1);
    const std::string_view action = rest.empty() ? "" : take_any();
    if (!rest.empty()) return NoSuchPath();

    const bool infers = model && action == "infer";
    if (infers ? request.method != "POST" : request.method != "GET" && request.method != "HEAD") {
      http::Reply reply = ErrorReply(405, infers ? "use POST" : "use GET");
      reply.headers["Allow"] = infers ? "POST" : "GET, HEAD";
      return reply;
    }
    if (infers) return Infer(*model, request);
    if (action.empty()) return model ? DescribeModel(*model) : DescribeServer();
    if (health && action == "live") return JsonReply({{"live", true}});
    if (health && action == "ready") return ReadyReply(service_.CheckReady(), {{"live", true}});
    if (model && action == "ready")
      return ReadyReply(service_.CheckReady(*model), {{"name", model->name}});
    return NoSuchPath();
  }

 private:
  static http::Reply NoSuchPath() {
    return ErrorReply(404, "no such path; POST records to /v2/models/model/infer");
  }

  static http::Reply DescribeServer() {
    const auto server = InferenceService::DescribeServer();
    return JsonReply({{"name", server.name()},
                      {"version", server.version()},
                      {"extensions", ListOf(server.extensions())}});
  }

  http::Reply DescribeModel(ModelPath path) const {
    const auto model = service_.DescribeModel(path);
    if (!model.ok()) return ErrorReply(model.status());
    return JsonReply({{"name", model->name()},
                      {"versions", ListOf(model->versions())},
                      {"platform", model->platform()},
                      {"inputs", TensorsJson(model->inputs())},
                      {"outputs", TensorsJson(model->outputs())}});
  }

  http::Reply Infer(ModelPath model, const http::Request& request) const {
    const absl::Time start = absl::Now();
    const absl::StatusOr<Scores> scores =
        service_.Infer(InferenceService::Turn(service_), model,
                       [&] { return ParseRestRequest(request.body, request.custom_header); });
    if (observer_) observer_(kModelInfer, scores.status().code(), absl::Now() - start);
    return scores.ok() ? ScoresReply(*scores) : ErrorReply(scores.status());
  }

  InferenceService& service_;
  rpc::CallObserver observer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<http::Server>> ServeRest(InferenceService& service,
                                                        http::Options options,
                                                        rpc::CallObserver observer) {
  options.request_timeout = absl::Seconds(10);
  options.idle_timeout = absl::Seconds(75);  // Longer than that of the usual load balancers.
  options.max_connections = 512;
  options.max_body_bytes = kMaxRequestBytes;
  options.compresses = false;
  options.custom_header = kJsonSizeHeader;
  const auto refuse = [](const http::Request&, int status, const std::string& why) {
    return ErrorReply(status, why);
  };
  return http::Server::Start(options, {RestEndpoint(service, std::move(observer)), refuse});
}

}  // namespace tensorkeep::inference
