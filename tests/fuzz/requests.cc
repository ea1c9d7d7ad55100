// Requests for scores: their HTTP framing, their two forms, and the records in them.

#include "inference/requests.h"

#include <algorithm>
#include <cmath>

#include "data/encode/column_encoder.h"
#include "data/infer/schema.h"
#include "http/responder.h"
#include "tests/fuzz/target.h"

namespace tensorkeep::fuzz {
namespace {

// A model with a column of each kind, or else one of LIBSVM.
data::Encoding EncodingToScore(bool is_table) {
  using enum data::ColumnRole;
  if (!is_table) return {};
  return data::Encoding({.format = data::Format::kTable,
                         .field_count = 4,
                         .columns = {{.name = "y", .role = kLabel},
                                     {.name = "n", .role = kNumeric, .numeric = {{1}, {{1, 2}}}},
                                     {.name = "c", .role = kCategorical},
                                     {.name = "l", .role = kList},
                                     {.name = "t", .role = kTime}},
                         .has_header = true});
}

bool EncodesRequest(const absl::StatusOr<inference::InferRequest>& request, bool is_table) {
  const auto refused = [](const absl::Status& status) {
    RequireRefusal(status, {absl::StatusCode::kInvalidArgument});
    return false;
  };
  if (!request.ok()) return refused(request.status());
  const data::Encoding encoding = EncodingToScore(is_table);
  data::ColumnEncoder encoder(encoding, std::nullopt);
  const absl::StatusOr<size_t> records = encoder.Start(request->columns);
  if (!records.ok()) return refused(records.status());
  Require(*records <= inference::kMaxRecords, "a request keeps to its limit");
  const absl::StatusOr<data::Minibatch> batch = encoder.Encode(0, *records);
  if (!batch.ok()) return refused(batch.status());
  Require(batch->size() == *records && batch->offsets.back() == batch->ids.size(),
          "each record is encoded");
  for (size_t i = 0; i < batch->ids.size(); ++i) {
    Require(std::isfinite(batch->values[i]) && batch->fields[i] < encoding.field_count(),
            "a feature is finite, and in a field");
  }
  return true;
}

// The parts are the JSON, any binary values, and what the header says instead of the JSON's size.
bool RunRestBody(Input input) {
  const bool is_table = input.Flag();
  const std::vector<std::string_view> parts = input.Parts();
  if (parts.size() == 1) return EncodesRequest(inference::ParseRestRequest(parts[0], ""), is_table);
  const std::string size = parts.size() > 2 ? std::string(parts[2]) : absl::StrCat(parts[0].size());
  return EncodesRequest(inference::ParseRestRequest(std::string(parts[0]).append(parts[1]), size),
                        is_table);
}

std::string SizedText(std::string_view text) {
  return std::string{static_cast<char>(text.size()), 0, 0, 0}.append(text);
}

std::vector<std::string> RestBodySeeds() {
  const auto table = [](const char* first) {
    return absl::StrCat(
        R"({"id":"1","inputs":[{"name":"n","datatype":"FP32","shape":[2],)", first,
        R"(},{"name":"c","datatype":"INT64","shape":[2,1],"data":[[7],[true]]},)",
        R"({"name":"l","datatype":"BYTES","shape":[2],"data":["a|b","\u00e9"]},)",
        R"({"name":"t","datatype":"BYTES","shape":[2],"data":["2024-03-25",2e9]}],)",
        R"("outputs":[{"name":"score","parameters":{"binary_data":true}}]})");
  };
  const std::string line = R"({"inputs":[{"name":"features","datatype":"BYTES","shape":[1],)"
                           R"("parameters":{"binary_data_size":13}}]})";
  return {Input::Of({1}, {table(R"("data":[0.5,null])")}),
          Input::Of({1}, {table(R"("parameters":{"binary_data_size":8})"), "abc?def@"}),
          Input::Of({0}, {line, SizedText("3:1 7:0.5")})};
}

bool RunGrpcRequest(Input input) {
  const bool is_table = input.Flag();
  ::inference::ModelInferRequest message;
  return message.ParseFromString(std::string(input.Rest())) &&
         EncodesRequest(inference::ParseGrpcRequest(message), is_table);
}

std::vector<std::string> GrpcRequestSeeds() {
  ::inference::ModelInferRequest typed;
  ::inference::ModelInferRequest raw;
  const auto add = [&](const char* name, const char* datatype, const std::string& bytes) {
    auto& input = *typed.add_inputs();
    input.set_name(name);
    input.set_datatype(datatype);
    input.add_shape(1);
    *raw.add_inputs() = input;
    raw.add_raw_input_contents(bytes);
    return input.mutable_contents();
  };
  add("n", "FP16", "a<")->add_fp32_contents(0.5);
  add("c", "INT32", "abcd")->add_int_contents(7);
  add("l", "BYTES", SizedText("a|b"))->add_bytes_contents("[1, 2]");
  add("t", "BYTES", SizedText("25/03/2024"))->add_bytes_contents("2024-03-25 17:00");
  typed.add_outputs()->set_name(inference::kOutputName);
  return {Input::Of({1}, {typed.SerializeAsString()}), Input::Of({1}, {raw.SerializeAsString()})};
}

// The bytes of one connection. Accepted if each request gets to the service.
bool RunHttpConnection(Input input) {
  constexpr size_t kMostBodyBytes = 256;
  static size_t answers = 0;
  static const auto kResponder =
      http::Responder::Make({.address = "example.com:80",
                             .credentials = {.token = "key"},
                             .idle_timeout = absl::Seconds(1),
                             .max_body_bytes = kMostBodyBytes,
                             .custom_header = "Size"},
                            {[](const http::Request& request) {
                               answers += request.body.size() <= kMostBodyBytes ? 1 : 1000;
                               return http::Reply{200, "text/plain", "answer"};
                             },
                             [](const http::Request&, int status, const std::string&) {
                               return http::Reply{status, "text/plain", "refusal"};
                             }});
  const size_t piece = 1 + input.Choice();
  std::string_view rest = input.Rest();
  std::string reply;
  http::Wire wire = {[&](std::span<char> buffer) {
                       const size_t size = rest.copy(buffer.data(), std::min(piece, buffer.size()));
                       rest.remove_prefix(size);
                       return size;
                     },
                     [&](std::string_view bytes) {
                       reply = bytes;
                       return true;
                     }};
  bool all_answered = !rest.empty();
  for (size_t left = rest.size(); left > 0;) {
    answers = 0;
    reply.clear();
    const auto next = kResponder->Respond(wire, http::Responder::Caller::kWelcome);
    Require(answers <= 1, "a request is answered at most once, and its body keeps to the limit");
    Require(answers == 1 || !reply.starts_with("HTTP/1.1 200"), "only the service says 200");
    all_answered = all_answered && answers == 1;
    if (next != http::Responder::Next::kRequest) break;
    Require(reply.starts_with("HTTP/1.1 "), "a connection goes on only after a reply");
    Require(std::exchange(left, rest.size() + wire.unread.size()) > left, "a request takes bytes");
  }
  return all_answered;
}

std::vector<std::string> HttpConnectionSeeds() {
  const std::string get = "GET /v2?a=%41 HTTP/1.1\r\nAuthorization: Bearer key\r\n\r\n";
  const std::string post = "POST /v2/models/model/infer HTTP/1.1\r\nAuthorization: Bearer key\r\n";
  const std::string deflated("\x78\x9c\xab\xae\x05\x00\x01\x75\x00\xf9", 10);  // "{}"
  return {Input::Of({255}, {post + "Size: 2\r\nContent-Length: 2\r\n\r\n{}" + get}),
          Input::Of({0}, {post + "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n" +
                          "1\r\n{\r\n1\r\n}\r\n0\r\n\r\n" + get}),
          Input::Of({9},
                    {post + "Content-Encoding: deflate\r\nContent-Length: 10\r\n\r\n" + deflated})};
}

}  // namespace

Target RequestsTarget() {
  return {"requests",
          {{"rest", RunRestBody, RestBodySeeds},
           {"grpc", RunGrpcRequest, GrpcRequestSeeds},
           {"http", RunHttpConnection, HttpConnectionSeeds}}};
}

}  // namespace tensorkeep::fuzz
