#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "launcher/node.h"

// What a user asks of a job's pods.
namespace tensorkeep::kubernetes {

struct Volume {
  enum class Source : uint8_t { kClaim, kHostPath, kConfigMap, kSecret };

  Source source = Source::kClaim;
  std::string name;  // Or the path on the node.
  std::string mount_path;
  bool read_only = false;
};

// The pods of one role. Empty values leave the template's, or Kubernetes's own.
struct PodSettings {
  std::vector<std::string> template_files;  // Merged in order, beneath all else.
  std::string image;
  std::string pull_policy;
  std::string priority_class;
  std::map<std::string, std::string> requests;
  std::map<std::string, std::string> limits;
  std::map<std::string, std::string> environment;
  std::map<std::string, std::string> labels;
  std::vector<Volume> volumes;
};

// Which pods of shards and workers are deleted. The others are stopped, and keep their logs.
enum class CleanPods : uint8_t { kRunning, kAll, kNone };

std::string CleanPodsName(CleanPods policy);

// What only the master acts on.
struct PodPolicy {
  std::string high_priority_class;
  double high_priority_share = 0.5;  // Of the workers.
  std::string shard_volume_size;     // Empty: the shards' logs lie in the job directory.
  std::string shard_volume_class;
  CleanPods clean = CleanPods::kRunning;
};

struct JobSpec {
  std::string name;
  // Paths are as the pods see them.
  std::string job_dir;
  std::string checkpoint_dir;  // May be empty.
  bool saves = true;           // Whether the job writes in its directories.
  std::string output;          // A file that the master writes. May be empty.
  std::string service_account = "tensorkeep-master";
  std::map<launcher::Role, PodSettings> roles = {
      {launcher::Role::kMaster, {}}, {launcher::Role::kShard, {}}, {launcher::Role::kWorker, {}}};
  PodPolicy policy;
  std::string tensorboard_image;  // Empty: no such pod.
};

}  // namespace tensorkeep::kubernetes
