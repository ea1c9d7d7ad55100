#pragma once

#include "kubernetes/api/api.h"
#include "tensorkeep/status.h"

namespace tensorkeep::kubernetes {

// Creates one of a job's objects, unless the same Job has already. UNAVAILABLE while an earlier
// Job's is still going, and FAILED_PRECONDITION if the name is another's.
absl::Status EnsureExists(Api& api, Kind kind, const Json& object);

// Creates an object that must be new, and returns it. Unlike Api::Create, it also succeeds if the
// object was stored and only the answer was lost.
absl::StatusOr<Json> CreateOnce(Api& api, Kind kind, Json object);

}  // namespace tensorkeep::kubernetes
