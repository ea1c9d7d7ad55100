#pragma once

#include <vector>

#include "rpc/server/server.h"

namespace tensorkeep::rpc {

// gRPC's server reflection, v1 and v1alpha, for the services that `methods` belong to. gRPC's own
// plugin would answer callers without a token; these are ordinary methods, guarded like the rest.
std::vector<Method> ReflectionMethods(const std::vector<Method>& methods);

}  // namespace tensorkeep::rpc
