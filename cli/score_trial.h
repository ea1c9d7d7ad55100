#pragma once

#include "master/model_check.h"
#include "master/workload.h"

namespace tensorkeep {

// Scores the first of the workload's training records, as a worker would.
ScoreTrial TrialOf(const Workload& workload);

}  // namespace tensorkeep
