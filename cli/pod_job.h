#pragma once

#include <absl/time/time.h>

#include <memory>
#include <optional>
#include <string>

#include "cli/output/console.h"
#include "kubernetes/api/api.h"
#include "master/state/job_status.h"

namespace tensorkeep::cli {

// A job on Kubernetes at about one moment, as its owner sees it.
struct PodJobView {
  std::string uid;
  // What its master last said, corrected by what has become of the master's pod.
  master::JobStatus status;
  std::string result;
  std::optional<ExitCode> exit_code;  // Once it has ended.
  bool has_board = false;             // A master has got as far as making it.
  bool stopping = false;
  // Its newest master pod. Pending if there is none, and the job has not ended.
  launcher::NodeInfo master;
  std::optional<launcher::NodeExit> master_exit;
};

// A submitted job, by name.
class PodJob {
 public:
  PodJob(kubernetes::Api& api, std::string name) : api_(api), name_(std::move(name)) {}

  kubernetes::Api& api() const { return api_; }
  const std::string& name() const { return name_; }
  // "--name NAME --namespace NAMESPACE", for advice.
  std::string Flags() const;

  // NOT_FOUND if there is no such job.
  absl::StatusOr<PodJobView> View() const;

  // Deletes the Job that has this uid, if that is not empty. Then waits until nothing is left of
  // any job of this name, but for its shards' volumes.
  absl::Status Clear(const std::string& uid, absl::Time deadline) const;

 private:
  // The newest warning about the object "name=..." or "uid=...". Empty if there is none, or it
  // cannot be had.
  std::string LastWarning(const std::string& object, absl::Time since = absl::InfinitePast()) const;
  void CorrectForMaster(const kubernetes::Json& job, const kubernetes::Json& pod,
                        PodJobView& view) const;

  kubernetes::Api& api_;
  const std::string name_;
};

}  // namespace tensorkeep::cli
