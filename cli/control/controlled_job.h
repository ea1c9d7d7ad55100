#pragma once

#include <memory>
#include <optional>

#include "cli/control/status_view.h"
#include "cli/flags/control.h"
#include "cli/output/console.h"
#include "master/state/job_events.h"
#include "tensorkeep/status.h"

namespace tensorkeep::cli {

// A job as the control commands reach it: through its directory, or through Kubernetes.
class ControlledJob {
 public:
  struct Stopped {
    std::optional<master::JobStatus> status;  // How it ended, if that is known.
    bool was_running = false;
  };

  virtual ~ControlledJob() = default;

  // How long to pause between looks at it, at least.
  virtual absl::Duration poll() const = 0;

  virtual absl::StatusOr<JobView> View() = 0;
  virtual absl::Status PrintLogs() = 0;
  // Returns once its master has gone.
  virtual absl::StatusOr<Stopped> Stop() = 0;
  // Returns once its master has taken the request on.
  virtual absl::Status Steer(const master::ControlRequest& request) = 0;
};

// The arguments must outlive it.
absl::StatusOr<std::unique_ptr<ControlledJob>> OpenByDirectory(const ControlFlags& flags,
                                                               Console& console);
absl::StatusOr<std::unique_ptr<ControlledJob>> OpenByName(const ControlFlags& flags,
                                                          Console& console);

}  // namespace tensorkeep::cli
