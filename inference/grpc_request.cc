#include "data/read/format.h"
#include "inference/requests.h"

namespace tensorkeep::inference {
namespace {

absl::Status AddContents(const ::inference::InferTensorContents& contents, size_t count,
                         data::TextColumn& column) {
  const auto for_each_field = [&contents](const auto& visit) {
    visit(contents.bool_contents());
    visit(contents.int_contents());
    visit(contents.int64_contents());
    visit(contents.uint_contents());
    visit(contents.uint64_contents());
    visit(contents.fp32_contents());
    visit(contents.fp64_contents());
    visit(contents.bytes_contents());
  };
  size_t found = 0;
  int fields = 0;
  for_each_field([&](const auto& values) {
    found += values.size();
    fields += values.empty() ? 0 : 1;
  });
  if (fields > 1) return data::BadInput("its contents are of several types");
  TK_RETURN_IF_ERROR(CheckValueCount(found, count));
  for_each_field([&column]<class Values>(const Values& values) {
    for (const auto& value : values) {
      if constexpr (std::same_as<typename Values::value_type, std::string>) {
        column.Add(value);
      } else if constexpr (std::same_as<typename Values::value_type, bool>) {
        column.Add(value ? "true" : "false");
      } else {
        column.AddNumber(value);
      }
    }
  });
  return absl::OkStatus();
}

// `raw` is null unless the request's inputs are raw.
absl::Status ReadGrpcInput(const ::inference::ModelInferRequest::InferInputTensor& input,
                           const std::string* raw, data::TextColumn& column) {
  TK_ASSIGN_OR_RETURN(const size_t count,
                      CountOfValues({input.shape().data(), static_cast<size_t>(input.shape_size())},
                                    input.datatype()));
  if (raw == nullptr) return AddContents(input.contents(), count, column);
  if (input.contents().ByteSizeLong() > 0)
    return data::BadInput("it has contents, and raw ones too");
  return AddRawValues(input.datatype(), count, *raw, column);
}

}  // namespace

absl::StatusOr<InferRequest> ParseGrpcRequest(const ::inference::ModelInferRequest& message) {
  TK_RETURN_IF_ERROR(CheckInputCount(message.inputs_size()));
  for (const auto& output : message.outputs()) TK_RETURN_IF_ERROR(CheckOutputName(output.name()));
  const bool is_raw = message.raw_input_contents_size() > 0;
  if (is_raw && message.raw_input_contents_size() != message.inputs_size()) {
    return data::BadInput("raw_input_contents needs an entry for each input");
  }
  InferRequest request = {.id = message.id(), .wants_raw_output = is_raw};
  for (int i = 0; i < message.inputs_size(); ++i) {
    const auto& input = message.inputs(i);
    const std::string* const raw = is_raw ? &message.raw_input_contents(i) : nullptr;
    TK_RETURN_IF_ERROR(InInput(
        ReadGrpcInput(input, raw, request.columns.emplace_back(input.name())), input.name()));
  }
  return request;
}

}  // namespace tensorkeep::inference
