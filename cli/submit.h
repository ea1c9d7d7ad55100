#pragma once

#include "cli/flags/flags.h"
#include "cli/output/console.h"

namespace tensorkeep::cli {

// Submits a job that has KubernetesFlags, and follows it to its exit code. Call it before any other
// thread exists.
ExitCode Submit(const JobFlags& flags);

}  // namespace tensorkeep::cli
