#pragma once

#include <vector>

#include "master/feed/feed.h"
#include "master/service/cluster_service.h"
#include "master/service/shared_job_state.h"
#include "master/workload.h"
#include "rpc/server/server.h"

namespace tensorkeep::master {

// The Job service's methods. They check what workers send, turn it into events for `job`, and
// open and close the tasks' streams. The handlers refer to `job` and `cluster`, and stop waiting
// when the job has ended and the cluster service is shut down. An endless plan needs a `feed`.
std::vector<rpc::Method> JobServiceMethods(const Workload& workload, const TaskPlan& plan,
                                           SharedJobState& job, ClusterService& cluster,
                                           Feed* feed);

}  // namespace tensorkeep::master
