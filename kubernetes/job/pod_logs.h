#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "kubernetes/api/api.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes {

// Gives each line of a started pod's log once, until its node has ended or the pod has gone. It
// reconnects when the connection breaks, as proxies and log rotation make it do.
absl::Status FollowLog(Api& api, const std::string& pod, std::optional<int64_t> tail,
                       const std::function<absl::Status(std::string_view)>& on_line,
                       const std::stop_token& stop);

}  // namespace tensorkeep::kubernetes
