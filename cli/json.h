#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "master/job_shape.h"

// What --json prints. Each result is one line, without its line end.
namespace tensorkeep {

// `exported` is the path of the export, or empty.
std::string TrainJson(const JobOutcome& outcome, const std::string& exported);
std::string EvaluateJson(const JobOutcome& outcome);
std::string PredictJson(const JobOutcome& outcome, int64_t records, const std::string& output);

// Of a command that ended with work left. `saved` is the version of its last checkpoint.
std::string InterruptedJson(ConditionType state, const std::string& message,
                            std::optional<Version> saved);

// `log` is the path of the log to read, or empty.
std::string FailureJson(const std::string& error, const std::string& log);

std::string ClusterJson(const JobStatus& status);

// Adds to any of the above.
std::string WithJobDir(const std::string& result, const std::string& job_dir);

}  // namespace tensorkeep
