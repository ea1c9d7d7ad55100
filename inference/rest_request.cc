#include <absl/strings/numbers.h>
#include <simdjson.h>

#include <cfloat>
#include <cmath>

#include "data/read/format.h"
#include "inference/requests.h"

namespace tensorkeep::inference {
namespace {

using data::BadInput;
using Element = simdjson::dom::element;

// False if the field is absent, or of another type.
template <class Value>
bool Get(const simdjson::simdjson_result<Element>& field, Value& value) {
  return field.get(value) == simdjson::SUCCESS;
}

bool IsAbsent(const simdjson::simdjson_result<Element>& field) {
  return field.error() != simdjson::SUCCESS || field.is_null();
}

// Clients write a float with a double's digits, as 0.699999988079071, and mean what 0.7F does.
void AddJsonNumber(double number, bool is_single, data::TextColumn& column) {
  if (is_single && std::abs(number) <= FLT_MAX && static_cast<float>(number) == number) {
    return column.AddNumber(static_cast<float>(number));
  }
  column.AddNumber(number);
}

// The protocol allows a row to be nested.
absl::Status AddJsonValue(Element value, bool is_single, data::TextColumn& column,
                          bool may_nest = true) {
  using enum simdjson::dom::element_type;
  const simdjson::dom::element_type type = value.type();
  if (type == STRING) {
    column.Add(value.get_string().value_unsafe());
  } else if (type == INT64) {
    column.AddNumber(value.get_int64().value_unsafe());
  } else if (type == UINT64) {
    column.AddNumber(value.get_uint64().value_unsafe());
  } else if (type == DOUBLE) {
    AddJsonNumber(value.get_double().value_unsafe(), is_single, column);
  } else if (type == BOOL) {
    column.Add(value.get_bool().value_unsafe() ? "true" : "false");
  } else if (type == NULL_VALUE) {
    column.Add({});
  } else if (type == ARRAY && may_nest && value.get_array().value_unsafe().size() == 1) {
    return AddJsonValue(value.at(0).value_unsafe(), is_single, column, /*may_nest=*/false);
  } else {
    return BadInput("value %d must be text, a number, a boolean or null; write a list like a|b",
                    column.size() + 1);
  }
  return absl::OkStatus();
}

// Takes the input's binary values, if it has any, off the front of `binary`.
absl::Status ReadJsonInput(Element input, std::string_view& binary, data::TextColumn& column) {
  std::string_view datatype;
  simdjson::dom::array sizes;
  if (!Get(input["datatype"], datatype) || !Get(input["shape"], sizes)) {
    return BadInput(R"(it needs a "datatype" and a "shape")");
  }
  std::vector<int64_t> shape;
  for (const Element size : sizes) {
    if (size.get(shape.emplace_back()) != simdjson::SUCCESS) shape.back() = -1;
  }
  TK_ASSIGN_OR_RETURN(const size_t count, CountOfValues(shape, datatype));

  if (uint64_t bytes = 0; Get(input["parameters"]["binary_data_size"], bytes)) {
    if (bytes > binary.size()) return BadInput("its binary_data_size goes past the body's end");
    TK_RETURN_IF_ERROR(AddRawValues(datatype, count, binary.substr(0, bytes), column));
    binary.remove_prefix(bytes);
    return absl::OkStatus();
  }
  simdjson::dom::array values;
  if (!Get(input["data"], values)) return BadInput(R"(it needs a list as its "data")");
  TK_RETURN_IF_ERROR(CheckValueCount(values.size(), count));
  const bool is_single = datatype == "FP32" || datatype == "FP16" || datatype == "BF16";
  for (const Element value : values) TK_RETURN_IF_ERROR(AddJsonValue(value, is_single, column));
  return absl::OkStatus();
}

absl::Status ReadJsonOutputs(Element root, InferRequest& request) {
  Get(root["parameters"]["binary_data_output"], request.wants_raw_output);
  if (IsAbsent(root["outputs"])) return absl::OkStatus();
  simdjson::dom::array outputs;
  if (!Get(root["outputs"], outputs)) return BadInput(R"("outputs" must be a list)");
  for (const Element output : outputs) {
    std::string_view name;
    Get(output["name"], name);
    TK_RETURN_IF_ERROR(CheckOutputName(name));
    Get(output["parameters"]["binary_data"], request.wants_raw_output);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<InferRequest> ParseRestRequest(std::string_view body, std::string_view json_size) {
  size_t size = body.size();
  if (!json_size.empty() &&
      (!absl::SimpleAtoi({json_size.data(), json_size.size()}, &size) || size > body.size())) {
    return BadInput("Inference-Header-Content-Length must be a size within the body");
  }
  const std::string_view json = body.substr(0, size);
  simdjson::dom::parser parser;
  Element root;
  if (const auto error = parser.parse(json.data(), json.size()).get(root);
      error != simdjson::SUCCESS) {
    return BadInput("the body is not JSON, in which a missing value is null and not NaN: %s",
                    simdjson::error_message(error));
  }

  InferRequest request;
  std::string_view id;
  if (!Get(root["id"], id) && !IsAbsent(root["id"])) return BadInput(R"("id" must be text)");
  request.id = id;
  TK_RETURN_IF_ERROR(ReadJsonOutputs(root, request));
  simdjson::dom::array inputs;
  if (!Get(root["inputs"], inputs)) return BadInput(R"(the body needs a list as its "inputs")");
  TK_RETURN_IF_ERROR(CheckInputCount(inputs.size()));
  request.columns.reserve(inputs.size());
  std::string_view binary = body.substr(size);
  for (const Element input : inputs) {
    std::string_view name;
    if (!Get(input["name"], name)) {
      return BadInput(R"(input %d needs a "name")", request.columns.size() + 1);
    }
    data::TextColumn& column = request.columns.emplace_back(std::string(name));
    TK_RETURN_IF_ERROR(InInput(ReadJsonInput(input, binary, column), name));
  }
  if (!binary.empty()) return BadInput("the body has %d bytes beyond its inputs", binary.size());
  return request;
}

}  // namespace tensorkeep::inference
