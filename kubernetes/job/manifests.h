#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "job/description.h"
#include "kubernetes/api/api.h"
#include "launcher/launcher.h"
#include "tensorkeep/status.h"

// The objects of a job. Nothing here calls the API.
namespace tensorkeep::kubernetes {

// What a user creates. The master makes the rest.
struct Submission {
  Json job;
  Json secret;  // Null if there is nothing to keep secret.
};

// `master` is the master's command. `secrets` become files in kSecretFolder, in every node.
// Errors are INVALID_ARGUMENT.
absl::StatusOr<Submission> MakeSubmission(const job::Description& spec,
                                          launcher::NodeCommand master,
                                          const std::map<std::string, std::string>& secrets);

// For "ownerReferences".
Json OwnedByJob(const std::string& name, const std::string& uid);

// What a submission has left in its master's environment.
class PodPlan {
 public:
  static absl::StatusOr<PodPlan> Parse(const std::string& text, std::string job_uid);

  const std::string& job() const { return job_; }
  const std::string& job_uid() const { return job_uid_; }
  const job::PodPolicy& policy() const { return policy_; }

  // Makes the job's ConfigMap the controller of the pods that follow, as `kubectl drain` evicts
  // only pods that have one. The Job cannot be that: its controller would disown pods that its
  // selector misses.
  void SetConfigMapUid(std::string uid) { config_map_uid_ = std::move(uid); }

  Json Pod(const std::string& name, launcher::NodeId node,
           const launcher::NodeCommand& command) const;
  Json Service(launcher::NodeId node) const;
  // Empty unless the node has a volume of its own. Nothing owns a claim, so the updates in it
  // outlive their job.
  std::optional<Json> Claim(launcher::NodeId node) const;
  // The ConfigMap through which the master and its owner talk.
  Json ConfigMap() const;
  std::optional<Json> TensorBoard() const;

  // Selects the claims that hold logs of this job directory.
  Selector Claims() const;

 private:
  Json Metadata(const std::string& name, std::optional<launcher::NodeId> node) const;
  Json PodMetadata(const std::string& name, std::optional<launcher::NodeId> node) const;
  std::string ClaimName(launcher::NodeId node) const;
  std::string JobDirHash() const;

  std::string job_;
  std::string job_uid_;
  std::string config_map_uid_;
  std::string job_dir_;
  std::string bucket_;  // Of a job without a shared volume. All such jobs have one `job_dir_`.
  job::PodPolicy policy_;
  bool has_standbys_ = false;
  std::map<std::string, Json> templates_;  // By role, and TensorBoard's.
};

// Whether the worker of this rank has the high priority. Rank 0 has, and so has the share, rounded
// up, of any number of workers.
bool HasHighPriority(int32_t rank, double share);

// Which node a pod is, if it is one of a job's shards or workers.
std::optional<launcher::EarlierNode> IdentifyPod(const Json& pod);

}  // namespace tensorkeep::kubernetes
