#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "master/state/job_shape.h"

// What --json prints. Each result is one line, without its line end.
namespace tensorkeep::cli {

// `exported` is the path of the export, or empty.
std::string TrainJson(const master::JobOutcome& outcome, const std::string& exported);
std::string EvaluateJson(const master::JobOutcome& outcome);
std::string PredictJson(const master::JobOutcome& outcome, int64_t records,
                        const std::string& output);

// For a command that ended with work left. `saved` is the version of its last checkpoint.
std::string InterruptedJson(master::ConditionType state, const std::string& message,
                            std::optional<Version> saved);

// `log` is the path of the log to read, or empty.
std::string FailureJson(const std::string& error, const std::string& log);

std::string ClusterJson(const master::JobStatus& status);

// Adds the key "job_dir" to a result.
std::string WithJobDir(const std::string& result, const std::string& job_dir);

}  // namespace tensorkeep::cli
