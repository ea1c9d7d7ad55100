#pragma once

#include <memory>
#include <stop_token>

#include "kubernetes/access.h"
#include "kubernetes/api.h"
#include "kubernetes/rest_client.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

// The Api of a real server.
absl::StatusOr<std::unique_ptr<Api>> MakeRestApi(const Access& access, const ApiLimits& limits,
                                                 std::stop_token stop);

}  // namespace tensorkeep::kubernetes::internal
