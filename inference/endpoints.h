#pragma once

#include <memory>
#include <vector>

#include "http/server.h"
#include "inference/service.h"
#include "rpc/server/server.h"

// The two ways to an InferenceService, which must outlive them.
namespace tensorkeep::inference {

std::vector<rpc::Method> GrpcMethods(InferenceService& service);

// Sets the limits in `options` itself. `observer` may be empty, and hears of each inference as it
// does over gRPC.
absl::StatusOr<std::unique_ptr<http::Server>> ServeRest(InferenceService& service,
                                                        http::Options options,
                                                        rpc::CallObserver observer);

inline constexpr const char* kModelInfer = "/inference.GRPCInferenceService/ModelInfer";

}  // namespace tensorkeep::inference
