#pragma once

#include <string>
#include <vector>

#include "host/console.h"
#include "host/control/submitted_job.h"
#include "job/description.h"
#include "kubernetes/job/manifests.h"
#include "tensorkeep/status.h"

namespace tensorkeep::host {

// Makes a job's objects without calling Kubernetes. `master_arguments` is the command line of the
// master's pod, which gets its credentials here, from the job's Secret. `name_space` may be empty.
absl::StatusOr<kubernetes::Submission> PrepareSubmission(const job::Description& job,
                                                         std::vector<std::string> master_arguments,
                                                         const std::string& name_space);

// Creates the objects, and returns the Job's uid. A job of the same name that has ended makes way,
// so that the same command resumes it. One that still runs is INVALID_ARGUMENT.
absl::StatusOr<std::string> Submit(const SubmittedJob& job, kubernetes::Submission submission,
                                   Console& console);

}  // namespace tensorkeep::host
