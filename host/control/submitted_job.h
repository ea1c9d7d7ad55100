#pragma once

#include <absl/time/time.h>

#include <memory>
#include <optional>
#include <string>

#include "host/console.h"
#include "kubernetes/api/api.h"
#include "master/state/job_status.h"

namespace tensorkeep::host {

// A job on Kubernetes at about one moment, as its owner sees it.
struct SubmittedJobView {
  std::string uid;
  // What its master last said, corrected by what has become of the master's pod.
  master::JobStatus status;
  std::string result;
  std::optional<ExitCode> exit_code;  // Empty until the job has ended.
  bool has_config_map = false;        // A master has made the job's ConfigMap.
  bool stopping = false;
  // Its newest master pod. Pending if there is none, and the job has not ended.
  launcher::NodeInfo master;
  std::optional<launcher::NodeExit> master_exit;
};

// A job that has been submitted to Kubernetes, found by its name.
class SubmittedJob {
 public:
  SubmittedJob(kubernetes::Api& api, std::string name) : api_(api), name_(std::move(name)) {}

  kubernetes::Api& api() const { return api_; }
  const std::string& name() const { return name_; }
  // "--name NAME --namespace NAMESPACE", for advice.
  std::string Flags() const;

  // NOT_FOUND if there is no such job.
  absl::StatusOr<SubmittedJobView> View() const;

  // Deletes the Job that has this uid, if that is not empty. Then waits until nothing is left of
  // any job of this name, but for its shards' volumes.
  absl::Status Clear(const std::string& uid, absl::Time deadline) const;

 private:
  // The newest warning about the object "name=..." or "uid=...". Empty if there is none, or it
  // cannot be had.
  std::string LastWarning(const std::string& object, absl::Time since = absl::InfinitePast()) const;
  void CorrectForMaster(const kubernetes::Json& job, const kubernetes::Json& pod,
                        SubmittedJobView& view) const;

  kubernetes::Api& api_;
  const std::string name_;
};

}  // namespace tensorkeep::host
