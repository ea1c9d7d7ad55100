#pragma once

#include <absl/time/time.h>

#include <stop_token>

#include "kubernetes/access.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

struct PluginAnswer {
  Identity identity;
  absl::Time expiry = absl::InfiniteFuture();
};

// Runs a kubeconfig's credential plugin, with no input. Its standard error is passed on as it
// comes, since it may ask the user to open a page. Its output is never stored or shown.
// Errors are UNAUTHENTICATED or CANCELLED.
absl::StatusOr<PluginAnswer> RunExecPlugin(const ExecPlugin& plugin, absl::Duration limit,
                                           const std::stop_token& stop);

}  // namespace tensorkeep::kubernetes::internal
