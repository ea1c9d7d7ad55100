#pragma once

#include "master/service/cluster_service.h"
#include "master/state/tasks/task_plan.h"
#include "tensorkeep/status.h"

namespace tensorkeep::master {

// Finds out what the shards hold, before clients are admitted. Finishes closing the streams that an
// earlier master had begun to close, and takes over its leases. DATA_LOSS if the shards differ by
// more than pushes in flight can explain, as they do when a log has lost its end.
absl::StatusOr<ShardPositions> ReconcileShards(ClusterService& cluster);

}  // namespace tensorkeep::master
