#pragma once

#include <vector>

#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"

namespace tensorkeep::master {

inline constexpr action::TakeCheckpoint kPermanent = {};
inline constexpr action::TakeCheckpoint kForEvaluation = {.temporary = true, .hold = true};

inline JobState StartedWith(JobShape shape, const CheckpointPolicy& policy,
                            const event::Reconciled& start = {}) {
  shape.checkpoints = policy;
  shape.start.version = start.version;
  return Started(shape, start);
}

// Worker 0 runs a whole sync step.
inline std::vector<action::TakeCheckpoint> RunStep(JobState& job) {
  RunOneTask(job, 0);
  return Only<action::TakeCheckpoint>(RunOneTask(job, 0));
}

}  // namespace tensorkeep::master
