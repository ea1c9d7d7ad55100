#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "checkpoint/store/store.h"
#include "cli/flags/flags.h"
#include "cli/job_dir.h"
#include "cli/job_site.h"
#include "cli/node_ports.h"
#include "cli/output/console.h"
#include "cli/signals.h"
#include "master/job.h"
#include "master/resume/stored_job.h"
#include "monitor/page/status_page.h"

namespace tensorkeep::cli {

// Where a job's results go.
struct JobOutlets {
  master::JobObserver observer;  // Its events are logged, and the warnings among them printed.
  data::ScoreWriter* scores = nullptr;  // May be null.
};

// What each worker runs. Without words it is the built-in worker.
struct WorkerProgram {
  std::vector<std::string> words;
  std::map<std::string, std::string> environment;
};

// What the commands that run a master share: the console, the signals, the job directory, the
// credentials, and the site where its nodes run.
class LocalJob {
 public:
  // Runs `command` in this process, or submits the job to Kubernetes, where a master's pod does.
  // Call it before any other thread exists.
  static ExitCode Host(const JobFlags& flags, absl::FunctionRef<ExitCode(LocalJob&)> command);

  // For a job that only reads: its nodes' logs go in a temporary directory.
  absl::Status OpenTemporary();
  // Takes the job directory's lock, and puts back from the mirror what the directory has lost.
  absl::Status Open();
  // Decides how the job goes on from the directory's logs. `wanted` lacks its durability and its
  // limit on checkpoints, which come from `saving`.
  absl::StatusOr<master::JobOptions> Plan(checkpoint::Incarnation wanted, const SavingFlags& saving,
                                          const std::optional<master::StoredJob>& newest);

  Console& console() { return console_; }
  const JobDir& dir() const { return *dir_; }
  checkpoint::CheckpointStore store() const { return checkpoint::CheckpointStore(dir_->path()); }
  void Interrupt() { interruption_.Request(); }

  // Shows a pass over bytes, and returns false once the user has interrupted it.
  std::function<bool(uint64_t, uint64_t)> ShowBytes(const std::string& title);

  // Empty after a failure, which it has reported. `origin` is the checkpoint that the shards load,
  // and may be null.
  std::optional<master::JobOutcome> Run(master::JobOptions options, const master::StoredJob* origin,
                                        const JobOutlets& outlets,
                                        const WorkerProgram& worker = {});
  // Does nothing if `file` is empty.
  absl::Status Export(Version version, const std::string& file);

  // Each reports how the command ends.
  ExitCode Refuse(const absl::Status& error);  // Before any node has started.
  ExitCode Fail(const absl::Status& error);
  ExitCode Succeed(const std::string& result);

 private:
  explicit LocalJob(JobFlags flags) : flags_(std::move(flags)), console_(flags_.json) {}

  // Loads the credentials, making a token if one is needed, and opens the master's other ports.
  absl::Status OpenAccess();
  absl::Status OpenPorts(const Endpoints& endpoints);
  master::JobObserver WithOwnObservers(const master::JobObserver& given);
  launcher::NodeCommand CommandFor(const master::action::StartNode& start,
                                   const checkpoint::Incarnation& incarnation, bool saves,
                                   const WorkerProgram& worker) const;
  absl::Status RepairFrom(const std::string& mirror_dir);
  launcher::NodeCommand ShardCommand(const master::action::StartNode& start,
                                     const checkpoint::Incarnation& incarnation, bool saves) const;
  void NameNewDirectory();
  void Log(const master::StatusEvent& event);
  void ReportFailure(const master::JobResult& result);

  const JobFlags flags_;
  Interruption interruption_;
  Console console_;
  std::unique_ptr<JobSite> site_;
  rpc::CredentialFiles credential_files_;
  Credentials credentials_;
  std::unique_ptr<monitor::StatusPage> page_;  // Null until the directory is open.
  NodePorts ports_;
  std::unique_ptr<JobDir> dir_;
  std::unique_ptr<checkpoint::FileLock> lock_;
  std::optional<checkpoint::Incarnation> stored_;
  std::unique_ptr<checkpoint::CheckpointMirror> mirror_;  // May be null.
  // The mirror that filled a directory with no job in it, if no job has run there since.
  std::optional<std::string> refilled_from_;
  uint64_t log_limit_ = 0;
};

}  // namespace tensorkeep::cli
