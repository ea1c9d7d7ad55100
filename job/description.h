#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/cluster.h"
#include "core/read_options.h"
#include "job/given_settings.h"
#include "job/pods.h"
#include "tensorkeep/credentials.h"

// All that a user asks of a job, as plain data. Flags parse straight into it (cli/flags/job.cc),
// and host/, master/ and kubernetes/ read it, whole or by section. A new setting is a field here,
// a flag there, and its use.
namespace tensorkeep::job {

inline constexpr int32_t kMaxWorkers = 1024;
inline constexpr int64_t kDefaultKeep = 5;

enum class Kind : uint8_t {
  kTrain,
  kEvaluate,  // Measures a saved version.
  kPredict,   // Scores records with a saved version.
  kCluster,   // Has no workers, and serves the user's clients until it is interrupted.
};

// The job's processes.
struct Nodes {
  int32_t shards = 1;
  int32_t workers = 2;
  uint64_t memory_budget = 0;  // For each shard, in bytes. 0: its share of its container's limit.
  std::string wrapper;         // A program that each local process is run through.
  bool in_pods = false;        // The job has been submitted to Kubernetes, and this is its master.
  std::string spill_dir;       // For the rows that a shard's budget has no room for. Empty: none.
  uint64_t cache_bytes = 0;    // As in ShardServerOptions.
  int32_t standbys = 0;        // For each shard: 0 or 1.
};

// The records that a built-in model reads. Each entry is a file, a glob or a folder.
struct Data {
  bool evaluates_midway() const { return eval_every > 0 || patience > 0; }

  std::vector<std::string> training;  // Empty: synthetic clicks, for evaluation too.
  // Empty: none in training, and the stored job's for kEvaluate and kPredict.
  std::vector<std::string> evaluation;
  int64_t eval_every = 0;  // In versions. 0: only at the end.
  int32_t patience = 0;    // In evaluations. 0: no early stopping.
  ReadOptions read;
  bool follow = false;  // Trains on each file of `training` as it is completed. Also for a script.
};

// Which run this is, and what it starts from.
struct Run {
  bool next_run = false;  // --continue: a new run, from where the stored one ended.
  std::string init_from;  // Another job's directory, whose weights a first run starts from.
  GivenSettings given;
  std::string version;  // For kEvaluate and kPredict, a number or a tag. Empty: the newest.
};

// When a job whose workers run a command has succeeded.
enum class SuccessPolicy : uint8_t {
  kChief,       // Rank 0 has exited with code 0.
  kAllWorkers,  // Every rank has exited with code 0.
};

std::string SuccessPolicyName(SuccessPolicy policy);

// A command of the user's that each worker runs in place of a built-in model.
struct Script {
  std::vector<std::string> words;  // Empty: there is none.
  SuccessPolicy success = SuccessPolicy::kAllWorkers;
};

// Where the model is kept, and how often it is saved.
struct Storage {
  int64_t kept() const { return keep.value_or(kDefaultKeep); }
  // The job directory, or the mirror for a job that only reads and names nothing else.
  const std::string& home() const { return job_dir.empty() ? checkpoint_dir : job_dir; }

  std::string job_dir;         // Empty: a new directory.
  std::string checkpoint_dir;  // The mirror. Empty: none.
  // The job directory is on the master's own disk, and is lost with it. The shards reach it through
  // the master, and the mirror is a bucket, which keeps the job's record too.
  bool unshared = false;
  bool temporary = false;  // The new directory is removed at the end.

  int64_t checkpoint_every = 0;      // In versions. 0: not by version.
  int64_t checkpoint_seconds = 600;  // 0: not by time.
  std::optional<int64_t> keep;       // 0: all. If it is left out, a stored job keeps its own.

  Durability durability = Durability::kProcess;
  uint64_t log_limit = 0;  // For each shard, in bytes. 0: by the shard's size.
};

// When a node counts as lost, and how often it is replaced.
struct RestartPolicy {
  absl::Duration heartbeat_timeout = absl::Seconds(10);
  // For a worker to finish a task that waits for no other, or to ask for one.
  absl::Duration task_timeout = absl::Minutes(5);
  // For a shard that is alive to come up, beyond what loading may take, or to replay a version.
  absl::Duration stall_timeout = absl::Minutes(10);
  // For a pod to be scheduled and started, if the job cannot go on without it.
  absl::Duration pending_timeout = absl::Minutes(30);
  // For one node, with no progress in between.
  int32_t max_restarts = 10;
  // Added to a worker's time to ask for its first task. The master sets it from the data's size.
  absl::Duration preparation_time;
};

// Where a node listens.
struct Endpoints {
  std::string host = "127.0.0.1";
  std::string advertised_host;  // The name by which others reach the node. Empty: `host`.
  int32_t port = 0;             // 0: any. A master prefers the one that its job last had.
  int32_t health_port = 0;      // 0: none.
  int32_t metrics_port = 0;     // 0: none.
};

// Who can reach the job.
struct Access {
  Endpoints endpoints;  // The master's. The other nodes' follow from them.
  rpc::CredentialFiles credentials;
  bool insecure = false;  // No token is made, although other machines can reach the job.
};

struct Description {
  // Whether the job takes updates, and so writes in its directory.
  bool saves() const { return kind == Kind::kTrain || kind == Kind::kCluster; }
  bool runs_script() const { return !script.words.empty(); }
  // Empty unless the workers run a script.
  std::optional<SuccessPolicy> success_policy() const;
  // With defaults for what was left out. A built-in model's run may inherit other values.
  ClusterSettings cluster_settings() const;

  Kind kind = Kind::kTrain;
  Nodes nodes;
  Data data;
  Run run;
  Script script;
  Storage storage;
  RestartPolicy restarts;
  Access access;
  Pods pods;
  // The file that gets the final weights, or kPredict's scores. Empty: no export, or stdout.
  std::string output;
};

}  // namespace tensorkeep::job
