#pragma once

#include <optional>
#include <vector>

#include "checkpoint/store.h"
#include "master/cluster_service.h"
#include "master/shared_job_state.h"
#include "rpc/server.h"

namespace tensorkeep {

// The Script service's methods. They turn what workers send into events for `job`, open and close
// the tasks' streams, and keep the script's record in `store`, if there is one. The handlers refer
// to `job` and `cluster`.
std::vector<rpc::Method> ScriptServiceMethods(SharedJobState& job, ClusterService& cluster,
                                              std::optional<CheckpointStore> store);

}  // namespace tensorkeep
