#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "launcher/node.h"

// The section of a job's description that only Kubernetes reads.
namespace tensorkeep::job {

struct Volume {
  enum class Source : uint8_t { kClaim, kHostPath, kConfigMap, kSecret };

  Source source = Source::kClaim;
  std::string name;  // For kHostPath, the path on the machine.
  std::string mount_path;
  bool read_only = false;
};

// The pods of one role. An empty value leaves the template's, or Kubernetes's own.
struct PodSettings {
  std::vector<std::string> template_files;  // Merged in order, beneath the other fields.
  std::string image;
  std::string pull_policy;
  std::string priority_class;
  std::map<std::string, std::string> requests;
  std::map<std::string, std::string> limits;
  std::map<std::string, std::string> environment;
  std::map<std::string, std::string> labels;
  std::vector<Volume> volumes;
};

// Which pods of shards and workers are deleted at the end. The others stop, and keep their logs.
enum class CleanPods : uint8_t { kRunning, kAll, kNone };

std::string CleanPodsName(CleanPods policy);

// How the master treats the pods that it starts.
struct PodPolicy {
  std::string high_priority_class;
  double high_priority_share = 0.5;  // The share of the workers that get that class.
  std::string shard_volume_size;     // Empty: the shards' logs lie in the job directory.
  std::string shard_volume_class;
  CleanPods clean = CleanPods::kRunning;
};

struct Pods {
  std::string name;  // The job's, which starts the name of each of its objects.
  std::string service_account = "tensorkeep-master";
  std::map<launcher::Role, PodSettings> roles = {
      {launcher::Role::kMaster, {}}, {launcher::Role::kShard, {}}, {launcher::Role::kWorker, {}}};
  PodPolicy policy;
  std::string tensorboard_image;  // Empty: no TensorBoard pod.
};

}  // namespace tensorkeep::job
