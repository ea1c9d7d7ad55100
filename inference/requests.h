#pragma once

#include <string_view>

#include "inference/tensors.h"
#include "proto/inference.pb.h"

// Reads the two forms of an inference request. Anything wrong with one is INVALID_ARGUMENT.
namespace tensorkeep::inference {

// `json_size` is the header Inference-Header-Content-Length. Unless it is empty, the JSON takes
// that many bytes of the body, and binary values follow, as in Triton's extension of the protocol.
absl::StatusOr<InferRequest> ParseRestRequest(std::string_view body, std::string_view json_size);

absl::StatusOr<InferRequest> ParseGrpcRequest(const ::inference::ModelInferRequest& message);

}  // namespace tensorkeep::inference
