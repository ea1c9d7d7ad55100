#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "checkpoint/restore_options.h"
#include "core/cluster.h"
#include "launcher/node.h"
#include "master/resumption.h"

// The command line, checked as far as it can be without looking at any file.
namespace tensorkeep {

inline constexpr int32_t kDefaultWorkers = 2;

// What every command that runs a master takes.
struct JobFlags {
  std::string job_dir;  // Empty: a temporary one.
  int32_t shards = 1;
  bool json = false;
};

inline constexpr int64_t kDefaultKeep = 5;

struct SavingFlags {
  int64_t kept() const { return keep.value_or(kDefaultKeep); }

  int64_t every = 0;            // Versions. 0: not by version.
  int64_t seconds = 600;        // 0: not by time.
  std::optional<int64_t> keep;  // 0: all. If it is left out, a stored job keeps its own.
};

struct TrainFlags {
  JobFlags job;
  int32_t workers = kDefaultWorkers;
  std::vector<std::string> data;  // Empty: synthetic clicks.
  std::vector<std::string> eval_data;
  int64_t eval_every = 0;
  RunRequest request;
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
};

struct ClusterFlags {
  JobFlags job;
  ClusterSettings cluster;  // With the job's shard count.
  SavingFlags checkpoints;
  int32_t port = 0;
};

// `checkpoint` parses its own.
struct CheckpointArguments {
  std::vector<std::string> words;
};

// Where a shard saves, and what it loads.
struct ShardStorage {
  std::string job_dir;  // Empty: it saves nothing.
  std::optional<RestoreOptions> restore;
};

// Of the hidden commands, which a master runs.
struct NodeFlags {
  NodeId node;
  std::string master_address;
  // A shard's.
  ClusterSettings cluster;
  ShardStorage storage;
};

// The help or the version.
struct TextToPrint {
  std::string text;
};

struct UsageError {
  std::string message;
  bool json = false;
};

using Command = std::variant<TrainFlags, ScoreFlags, ClusterFlags, CheckpointArguments, NodeFlags,
                             TextToPrint, UsageError>;

// `arguments` exclude the program's name.
Command ParseCommandLine(std::span<const std::string> arguments);

// The arguments that parse back to `flags`.
std::vector<std::string> NodeArguments(const NodeFlags& flags);

}  // namespace tensorkeep
