#pragma once

#include <optional>
#include <vector>

#include "checkpoint/store/store.h"
#include "master/feed/feed.h"
#include "master/service/cluster_service.h"
#include "master/service/shared_job_state.h"
#include "rpc/server/server.h"

namespace tensorkeep::master {

// The Script service's methods. They turn what workers send into events for `job`, open and close
// the tasks' streams, and keep the script's record in `store`, if there is one. The handlers refer
// to `job` and `cluster`.
std::vector<rpc::Method> ScriptServiceMethods(SharedJobState& job, ClusterService& cluster,
                                              std::optional<checkpoint::CheckpointStore> store,
                                              Feed* feed);

}  // namespace tensorkeep::master
