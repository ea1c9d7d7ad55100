#pragma once

#include <absl/time/time.h>

#include <string>

#include "host/console.h"
#include "host/control/submitted_job.h"

namespace tensorkeep::host {

// Shows what the job's masters write, one after another, as if its command ran here: its result
// goes to stdout, and its exit code is returned. Deletes a job whose first master cannot start.
ExitCode Follow(const SubmittedJob& job, const std::string& uid, absl::Duration pending_timeout,
                Console& console);

}  // namespace tensorkeep::host
