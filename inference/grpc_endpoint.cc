#include "inference/endpoints.h"
#include "inference/requests.h"
#include "rpc/unary.h"

namespace tensorkeep::inference {
namespace {

namespace oip = ::inference;

absl::StatusOr<Scores> ParseAndInfer(InferenceService& service, const base::Bytes& bytes) {
  const InferenceService::Turn turn(service);
  oip::ModelInferRequest request;
  TK_RETURN_IF_ERROR(rpc::Parse(bytes, request));
  return service.Infer(turn, {request.model_name(), request.model_version()},
                       [&] { return ParseGrpcRequest(request); });
}

absl::Status InferOverGrpc(InferenceService& service, rpc::ServerCall& call) {
  TK_ASSIGN_OR_RETURN(const base::Bytes bytes, rpc::ReadRequest(call));
  if (bytes.size() > kMaxRequestBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("a request may have ", kMaxRequestBytes >> 20, " MiB; split it into several"));
  }
  TK_ASSIGN_OR_RETURN(const Scores scores, ParseAndInfer(service, bytes));
  oip::ModelInferResponse response;
  response.set_model_name(kModelName);
  response.set_model_version(absl::StrCat(scores.version));
  response.set_id(scores.request.id);
  oip::ModelInferResponse::InferOutputTensor& output = *response.add_outputs();
  output.set_name(kOutputName);
  output.set_datatype("FP32");
  output.add_shape(std::ssize(scores.values));
  if (scores.request.wants_raw_output) {
    response.add_raw_output_contents(scores.RawValues());
  } else {
    output.mutable_contents()->mutable_fp32_contents()->Add(scores.values.begin(),
                                                            scores.values.end());
  }
  call.WriteLast(rpc::Serialize(response));
  return absl::OkStatus();
}

template <class Request, class Answer>
rpc::Method MethodOf(const char* name, Answer answer) {
  return rpc::UnaryMethod<Request>(
      absl::StrCat("/inference.GRPCInferenceService/", name),
      [answer](const Request& request, absl::Time) { return answer(request); });
}

template <class Response>
absl::StatusOr<Response> Readiness(const absl::Status& status) {
  Response response;
  response.set_ready(status.ok());
  return response;
}

}  // namespace

std::vector<rpc::Method> GrpcMethods(InferenceService& service) {
  return {
      MethodOf<oip::ServerLiveRequest>("ServerLive",
                                       [](const auto&) {
                                         oip::ServerLiveResponse response;
                                         response.set_live(true);
                                         return absl::StatusOr<decltype(response)>(response);
                                       }),
      MethodOf<oip::ServerReadyRequest>(
          "ServerReady",
          [&](const auto&) { return Readiness<oip::ServerReadyResponse>(service.CheckReady()); }),
      MethodOf<oip::ModelReadyRequest>("ModelReady",
                                       [&](const auto& model) {
                                         return Readiness<oip::ModelReadyResponse>(
                                             service.CheckReady({model.name(), model.version()}));
                                       }),
      MethodOf<oip::ServerMetadataRequest>(
          "ServerMetadata",
          [](const auto&) -> absl::StatusOr<oip::ServerMetadataResponse> {
            return InferenceService::DescribeServer();
          }),
      MethodOf<oip::ModelMetadataRequest>(
          "ModelMetadata",
          [&](const auto& model) {
            return service.DescribeModel({model.name(), model.version()});
          }),
      {kModelInfer, std::bind_front(InferOverGrpc, std::ref(service))}};
}

}  // namespace tensorkeep::inference
