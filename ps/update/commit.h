#pragma once

#include <absl/functional/function_ref.h>

#include "checkpoint/log/record.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

// Logs a change that has passed its checks and is about to take effect, moving the shard `versions`
// on (0 or 1). It is not called for a repeat, and after an error nothing may change.
using CommitChange =
    absl::FunctionRef<absl::Status(const checkpoint::LogRecord& change, Version versions)>;

}  // namespace tensorkeep::ps
