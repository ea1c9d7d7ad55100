#pragma once

#include <stop_token>
#include <string>

#include "core/status.h"
#include "launcher/kubernetes/api.h"
#include "launcher/kubernetes/rest_client.h"

namespace tensorkeep::kubernetes::internal {

// Api::Watch, on a target that ends in '?' or '&'.
absl::Status WatchCollection(RestClient& client, const std::string& collection,
                             const Api::Watcher& watcher, const std::stop_token& stop);

}  // namespace tensorkeep::kubernetes::internal
