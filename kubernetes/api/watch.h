#pragma once

#include <stop_token>
#include <string>

#include "kubernetes/api/api.h"
#include "kubernetes/api/rest_client.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes::internal {

// Api::Watch, on a target that ends in '?' or '&'.
absl::Status WatchCollection(RestClient& client, const std::string& collection,
                             const Api::Watcher& watcher, const std::stop_token& stop);

}  // namespace tensorkeep::kubernetes::internal
