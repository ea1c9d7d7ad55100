#pragma once

#include <string>

#include "master/state/job_events.h"
#include "tensorkeep/status.h"

// The text that passes between a master in a pod and the job's owner.
namespace tensorkeep::host {

// Starts each line of a result in a master pod's log, which has stdout and stderr as one.
inline constexpr const char* kResultMark = "result: ";

// A control request as the job's ConfigMap holds it: "scale 4" or "restart ps 0".
std::string EncodeControlRequest(const master::ControlRequest& request);
absl::StatusOr<master::ControlRequest> DecodeControlRequest(const std::string& request);

}  // namespace tensorkeep::host
