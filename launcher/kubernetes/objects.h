#pragma once

#include "core/status.h"
#include "launcher/kubernetes/api.h"

namespace tensorkeep::kubernetes {

// Creates one of a job's objects, unless the same Job has already. UNAVAILABLE while an earlier
// Job's is still going, and FAILED_PRECONDITION if the name is another's.
absl::Status EnsureExists(Api& api, Kind kind, const Json& object);

}  // namespace tensorkeep::kubernetes
