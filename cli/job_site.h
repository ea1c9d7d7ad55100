#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/flags/flags.h"
#include "cli/job_dir.h"
#include "cli/output/console.h"
#include "cli/signals.h"
#include "master/job.h"

namespace tensorkeep::cli {

// Where a master runs: beside its nodes on one machine, or in a pod. It decides nothing about the
// job.
class JobSite {
 public:
  virtual ~JobSite() = default;

  virtual launcher::NodeInfo Master() const = 0;
  // `rank` counts for a worker.
  virtual Endpoints EndpointsOf(launcher::NodeId node, int32_t rank) const = 0;
  // It lives as long as the site.
  virtual absl::StatusOr<launcher::Launcher*> OpenLauncher(const JobDir& dir) = 0;
  // Where the user finds what the node wrote.
  virtual std::string LogOf(launcher::NodeId node) const = 0;

  // Whether an earlier master has had this submission, and may still be on its way out.
  virtual bool has_predecessor() const { return false; }
  // If that one has ended the job already.
  virtual std::optional<ExitCode> Verdict() const { return std::nullopt; }
  // As the owner has scaled them since the submission.
  virtual std::optional<int32_t> Workers() const { return std::nullopt; }
  // For a job whose nodes are no use to another master: SIGTERM is to save it and end them.
  virtual void SaveOnSigterm() {}

  virtual void Publish(const master::JobStatus& /*status*/) {}
  virtual void Publish(const master::StatusEvent& /*event*/) {}
  virtual void TakeRequests(
      absl::FunctionRef<absl::Status(const master::ControlRequest&)> /*steer*/) {}
  // Every node has gone.
  virtual void Ended(const master::JobOutcome& /*outcome*/) {}
  // The last call. Returns what the process exits with.
  virtual ExitCode Leave(ExitCode code) { return code; }
};

std::unique_ptr<JobSite> MakeProcessSite(const JobFlags& flags);

// The arguments must outlive it.
absl::StatusOr<std::unique_ptr<JobSite>> OpenPodSite(Console& console, Interruption& interruption);

// Starts each line of a result in a master pod's log, which has stdout and stderr as one.
inline constexpr const char* kResultMark = "result: ";

}  // namespace tensorkeep::cli
