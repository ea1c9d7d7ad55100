#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "cli/job_dir.h"
#include "master/resume/preparation.h"
#include "master/resume/succession.h"
#include "master/state/job_shape.h"

// The text that commands print. None ends with a line end.
namespace tensorkeep::cli {

std::string Grouped(int64_t count);          // "32,561"
std::string Abbreviated(double amount);      // "1.25M"
std::string ByteSize(uint64_t bytes);        // "1.25 MB"
std::string Brief(absl::Duration duration);  // "3.2s", "4m05s" or "2h30m"

// The effective settings, in groups.
std::string DescribeSettings(const TrainFlags& flags, const master::PreparedRun& run,
                             const JobDir& dir);
std::string DescribeSettings(const ScoreFlags& flags, const master::PreparedScoring& scoring);
std::string DescribeSettings(const ClusterFlags& flags, const JobDir& dir);

// Empty for a fresh start.
std::optional<std::string> DescribeStart(const master::PreparedRun& run);
// Empty unless the shards have logs to replay.
std::optional<std::string> DescribeLogs(const master::Succession& succession);
std::string DescribeWarmStart(const master::WarmStart& start);

std::vector<std::string> DataWarnings(const master::Workload& workload);
std::optional<std::string> IdleWorkerWarning(const master::Workload& workload, Mode mode,
                                             int32_t workers);

// One line.
std::string DescribeEvaluation(const master::Evaluation& evaluation);

// `exported` is the path of the export, or empty.
std::string DescribeTrained(const master::JobOutcome& outcome, const JobDir& dir,
                            const std::string& exported);
std::string DescribeEvaluated(const master::JobOutcome& outcome);
std::string DescribePredicted(const master::JobOutcome& outcome, int64_t records,
                              const std::string& output);

}  // namespace tensorkeep::cli
