#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/cluster.h"
#include "kubernetes/api/api.h"
#include "kubernetes/job/spec.h"
#include "master/resume/resumption.h"
#include "master/state/job_shape.h"
#include "ps/service/shard_server.h"
#include "rpc/auth/credentials.h"

// The command line, checked as far as it can be without looking at any file.
namespace tensorkeep::cli {

inline constexpr int32_t kDefaultWorkers = 2;

// Where a node listens.
struct Endpoints {
  std::string host = "127.0.0.1";
  std::string advertised_host;  // By which others reach it. Empty: `host`.
  int32_t port = 0;             // 0: any.
  int32_t health_port = 0;      // 0: none.
  int32_t metrics_port = 0;     // 0: none.
};

struct AccessFlags {
  Endpoints master;
  rpc::CredentialFiles credentials;
  bool insecure = false;  // No token is made, though others can reach the job.
};

// Of a command that only submits its job.
struct KubernetesFlags {
  kubernetes::ClusterChoice cluster;
  kubernetes::JobSpec spec;
  bool detach = false;
  bool dry_run = false;
  // The command line for the master's pod, without its credentials.
  std::vector<std::string> master_arguments;
};

// What every command that runs a master takes.
struct JobFlags {
  std::string job_dir;         // Empty: a new one.
  std::string checkpoint_dir;  // Empty: none.
  bool temporary = false;      // Instead of a new directory, one that goes at the end.
  int32_t shards = 1;
  master::RestartPolicy restarts;
  bool json = false;
  uint64_t memory_budget = 0;  // Of each shard, in bytes. 0: from its container's limit.
  AccessFlags access;
  std::optional<KubernetesFlags> kubernetes;
  // Hidden.
  bool in_pod = false;       // This is the master of a job that was submitted.
  std::string node_wrapper;  // A program that each node is run through.
};

inline constexpr int64_t kDefaultKeep = 5;

struct SavingFlags {
  int64_t kept() const { return keep.value_or(kDefaultKeep); }

  int64_t every = 0;            // Versions. 0: not by version.
  int64_t seconds = 600;        // 0: not by time.
  std::optional<int64_t> keep;  // 0: all. If it is left out, a stored job keeps its own.
  Durability durability = Durability::kProcess;
  uint64_t log_limit = 0;  // As in ShardServerOptions.
};

struct TrainFlags {
  JobFlags job;
  int32_t workers = kDefaultWorkers;
  std::vector<std::string> data;  // Empty: synthetic clicks.
  std::vector<std::string> eval_data;
  int64_t eval_every = 0;
  master::RunRequest request;
  SavingFlags checkpoints;
  std::string export_file;
};

// Of `evaluate` and `predict`.
struct ScoreFlags {
  JobFlags job;
  int32_t workers = kDefaultWorkers;
  bool predict = false;
  std::string version;            // A number or a tag. Empty: the newest.
  std::vector<std::string> data;  // Empty: the job's evaluation data.
  std::string output = "-";
  std::vector<std::string> command;  // A script that scores as it sees fit. Empty: none.
};

// A worker of the user's, which pushes as it sees fit.
struct WorkerCommand {
  std::vector<std::string> words;
  int32_t workers = kDefaultWorkers;
  master::SuccessPolicy success = master::SuccessPolicy::kAllWorkers;
  std::string export_file;
  bool next_run = false;
  std::string init_from;
};

// Of `cluster`, and of `train` with a worker command.
struct ClusterFlags {
  JobFlags job;
  ClusterSettings cluster;  // With the job's shard count.
  SavingFlags checkpoints;
  std::optional<WorkerCommand> command;
};

struct ServeFlags {
  std::string job_dir;
  std::string version;  // A number or a tag. Empty: the newest.
  bool follow = false;
  bool json = false;
  AccessFlags access;
};

// These commands parse their own.
struct CheckpointArguments {
  std::vector<std::string> words;
};
struct ImageArguments {
  std::vector<std::string> words;
};
struct ControlArguments {
  std::vector<std::string> words;  // From the command's name on.
};

// Of the hidden commands, which a master runs.
struct ShardFlags {
  ps::ShardServerOptions options;  // Without its addresses and credentials.
  Endpoints endpoints;
  int64_t orphan_seconds = 0;  // It ends after this long without a master. 0: never.
  bool own_container = false;  // It shares no memory limit, and may be relaunched elsewhere.
};
struct WorkerFlags {
  int32_t id = 0;
  std::string master_address;
  Endpoints endpoints;
};

// The help or the version.
struct TextToPrint {
  std::string text;
};

struct UsageError {
  std::string message;
  bool json = false;
};

using Command = std::variant<TrainFlags, ScoreFlags, ClusterFlags, ServeFlags, CheckpointArguments,
                             ImageArguments, ControlArguments, ShardFlags, WorkerFlags, TextToPrint,
                             UsageError>;

// `arguments` exclude the program's name.
Command ParseCommandLine(std::span<const std::string> arguments);

}  // namespace tensorkeep::cli
