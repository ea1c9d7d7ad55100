#pragma once

#include "cli/console.h"
#include "cli/flags.h"

namespace tensorkeep {

// Submits a job that has KubernetesFlags, and follows it to its exit code. Call it before any other
// thread exists.
ExitCode Submit(const JobFlags& flags);

}  // namespace tensorkeep
