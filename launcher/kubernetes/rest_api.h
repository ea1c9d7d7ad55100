#pragma once

#include <memory>
#include <stop_token>

#include "core/status.h"
#include "launcher/kubernetes/access.h"
#include "launcher/kubernetes/api.h"
#include "launcher/kubernetes/rest_client.h"

namespace tensorkeep::kubernetes::internal {

// The Api of a real server.
absl::StatusOr<std::unique_ptr<Api>> MakeRestApi(const Access& access, const ApiLimits& limits,
                                                 std::stop_token stop);

}  // namespace tensorkeep::kubernetes::internal
