#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "data/score_writer.h"
#include "host/console.h"
#include "host/directory/job_directory.h"
#include "host/directory/locked_directory.h"
#include "host/master/monitoring.h"
#include "host/node/signals.h"
#include "host/platform/platform.h"
#include "job/description.h"
#include "master/job.h"

namespace tensorkeep::host {

// What a job will do, once its directory and its data have been read. plans.h makes these.
struct JobPlan {
  master::JobOptions options;               // Run() adds what depends on the platform.
  std::optional<master::StoredJob> origin;  // The checkpoint that the shards load.
  checkpoint::CheckpointPin pin;            // Holds an origin that another job could prune.
  std::map<std::string, std::string> script_environment;
  std::unique_ptr<data::ScoreWriter> scores;  // Null unless the job predicts.
};

// A job whose master is this process. It wires the signals, the platform, the directory and the
// monitoring to master::RunJob. A command opens it, makes a plan, and runs that.
class HostedJob {
 public:
  // Calls `command`, unless an earlier master has ended the job, and returns the process's exit
  // code. Call it before any other thread exists.
  static ExitCode Host(job::Description description, Console& console,
                       absl::FunctionRef<ExitCode(HostedJob&)> command);

  // Checks the output paths, makes the directory, loads the credentials and opens the ports. A job
  // that saves also takes its directory's lock.
  absl::Status Open();
  // For a job that saves: decides how it goes on from its logs, and when it takes checkpoints.
  // `wanted` would start from `newest`, and gets its durability and its limit on checkpoints here.
  absl::StatusOr<master::JobOptions> PlanSaving(checkpoint::Incarnation wanted,
                                                const std::optional<master::StoredJob>& newest);
  // Runs the job to its end. Empty after a failure or an interruption, which it has reported.
  std::optional<master::JobOutcome> Run(const JobPlan& plan, master::JobObserver observer);

  // Reports an error that came before any node started, which is bad input.
  ExitCode Refuse(const absl::Status& error);
  // Reports any later error.
  ExitCode Fail(const absl::Status& error);

  // With what has been resolved so far: the token's file, and a stored job's number to keep.
  const job::Description& description() const { return job_; }
  // Only after Open().
  const JobDirectory& dir() const { return *dir_; }

  void Interrupt() { interruption_.Request(); }
  std::stop_token interruption() const { return interruption_.token(); }

  Console& console() const { return console_; }
  // Whether the platform has started this master in the place of one that it lost.
  bool replaces_master() const { return !platform_->EarlierStatus().empty(); }

 private:
  bool spills_here() const { return !job_.nodes.spill_dir.empty() && !job_.nodes.in_pods; }

  HostedJob(job::Description description, Console& console)
      : job_(std::move(description)), console_(console) {}

  absl::Status LoadCredentials();
  master::JobOptions WithPlatform(master::JobOptions options) const;
  master::JobObserver Observe(master::JobObserver observer);
  void NameNewDirectory();
  void ReportFailure(const master::JobResult& result);

  job::Description job_;
  Console& console_;
  Interruption interruption_;
  std::unique_ptr<Platform> platform_;
  Credentials credentials_;
  std::optional<MasterMonitoring> monitoring_;
  std::unique_ptr<JobDirectory> dir_;
  std::optional<LockedDirectory> locked_;  // Empty for a job that only reads.
};

}  // namespace tensorkeep::host
