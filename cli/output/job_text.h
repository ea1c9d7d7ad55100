#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "host/directory/job_directory.h"
#include "job/description.h"
#include "master/resume/preparation.h"
#include "master/resume/resume_plan.h"
#include "master/state/job_shape.h"

// What the commands that run a job print, as text. No text ends with a line end.
namespace tensorkeep::cli {

// The effective settings, in groups.
std::string DescribeTraining(const job::Description& job, const master::PreparedRun& run,
                             const host::JobDirectory& dir);
std::string DescribeScoring(const job::Description& job, const master::StoredJob& origin,
                            const master::Workload& workload);
std::string DescribeCluster(const job::Description& job, const host::JobDirectory& dir);

// Empty for a fresh start.
std::optional<std::string> DescribeStart(const master::PreparedRun& run);
// Empty unless the shards have logs to replay.
std::optional<std::string> DescribeLogs(const master::ResumePlan& resume);
std::string DescribeWarmStart(const master::WarmStart& start);

std::optional<std::string> IdleWorkerWarning(const master::Workload& workload, Mode mode,
                                             int32_t workers);

// One line.
std::string DescribeEvaluation(const master::Evaluation& evaluation);

// `exported` is the path of the export, or empty.
std::string DescribeTrained(const master::JobOutcome& outcome, const host::JobDirectory& dir,
                            const std::string& exported);
std::string DescribeEvaluated(const master::JobOutcome& outcome);
std::string DescribePredicted(const master::JobOutcome& outcome, int64_t records,
                              const std::string& output);

}  // namespace tensorkeep::cli
