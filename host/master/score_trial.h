#pragma once

#include "master/runtime/model_check.h"
#include "master/workload.h"

namespace tensorkeep::host {

// Scores the first of the workload's training records, as a worker would.
master::ScoreTrial MakeScoreTrial(const master::Workload& workload);

}  // namespace tensorkeep::host
