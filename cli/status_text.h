#pragma once

#include <string>

#include "master/job_status.h"

// A job's status in words. None ends with a line end.
namespace tensorkeep {

// The state, the conditions, the nodes and the last events.
std::string DescribeStatus(const JobStatus& status);

// A status page's URL and, for a master in a pod, the command that reaches it from outside.
std::string DescribePage(const std::string& url, bool in_pod);

// For example "Failed (Stopped) at version 120", then the condition's message.
std::string DescribeState(const JobStatus& status);

// A line for each event since `before`, and one if the state or the version has moved.
std::string DescribeStatusChange(const JobStatus& before, const JobStatus& after, absl::Time now);

}  // namespace tensorkeep
