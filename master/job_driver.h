#pragma once

#include "checkpoint/incarnation.h"
#include "master/job.h"
#include "master/job_shape.h"

namespace tensorkeep {

struct IncarnationRun {
  Incarnation incarnation;  // Kept as it is stored.
  StartingPoint start;
  bool only_settle = false;
  JobPast past;
  ScriptRecord script;              // Read when the incarnation starts.
  std::vector<Survivor> survivors;  // Found then.
};

// Carries out what the job's state decides, and feeds the outside world back to it as events, until
// the incarnation ends. When it returns, every node is gone.
JobResult RunIncarnation(const JobOptions& options, const JobEnvironment& environment,
                         IncarnationRun& run);

}  // namespace tensorkeep
