#pragma once

#include <functional>
#include <optional>

#include "data/dataset.h"
#include "host/master/hosted_job.h"
#include "master/resume/preparation.h"
#include "tensorkeep/status.h"

// One function for each kind of job. It opens the job, reads its directory and its data, and
// refuses what cannot run, all before the first node starts.
namespace tensorkeep::host {

// Called once for each pass over the data.
using MakeScanProgress = std::function<data::ScanProgress()>;

struct TrainingPlan {
  JobPlan plan;
  master::PreparedRun run;
  std::optional<master::WarmStart> warm_start;  // Empty unless the weights are another job's.
};

// `train` with a built-in model.
absl::StatusOr<TrainingPlan> PlanTraining(HostedJob& hosted, const MakeScanProgress& progress);

// `cluster`, and `train` with a script: jobs whose clients declare their own tensors.
absl::StatusOr<JobPlan> PlanCluster(HostedJob& hosted);

struct ScoringPlan {
  JobPlan plan;
  bool stored_data_changed = false;  // The job's evaluation files differ from what it trained with.
};

// `evaluate` and `predict`, with a built-in model or a script.
absl::StatusOr<ScoringPlan> PlanScoring(HostedJob& hosted, const MakeScanProgress& progress);

}  // namespace tensorkeep::host
