#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cli/flags/image.h"
#include "host/control/controlled_job.h"
#include "host/node/arguments.h"
#include "job/description.h"
#include "kubernetes/api/api.h"

// The command line as data, checked as far as it can be without reading a job's files.
namespace tensorkeep::cli {

// How a job is handed to Kubernetes.
struct SubmitFlags {
  kubernetes::ClusterChoice cluster;
  bool detach = false;
  bool dry_run = false;
  // The command line for the master's pod, without its credentials.
  std::vector<std::string> master_arguments;
};

// `train`, `evaluate`, `predict` and `cluster`.
struct JobFlags {
  job::Description description;
  bool json = false;
  std::optional<SubmitFlags> submit;  // Empty: this process is the job's master.
};

struct ServeFlags {
  std::string job_dir;
  std::string version;  // A number or a tag. Empty: the newest.
  bool follow = false;
  bool json = false;
  std::optional<int32_t> http_port;  // 0: any.
  std::optional<DateOrder> date_order;
  uint64_t memory_budget = 0;  // 0: the container's limit.
  job::Access access;
};

// `checkpoint`. Versions are as the user wrote them: a number, a tag, or empty.
struct CheckpointToolFlags {
  enum class Tool : uint8_t { kList, kInspect, kVerify, kDiff, kTag, kRestore, kExport };

  Tool tool = Tool::kList;
  std::string job_dir;
  std::string checkpoint_dir;  // At least one of the two is given.
  bool json = false;
  std::string version;
  std::string since;  // diff, export.

  bool digest = false;  // inspect.
  bool all = false;     // verify.

  std::string tag;
  bool remove_tag = false;
  bool move_tag = false;

  // restore.
  std::string to;
  std::optional<int32_t> shard_count;

  // export.
  std::string output;
  std::vector<std::string> tensors;
  std::optional<uint64_t> max_file_size;
};

// The commands that watch or change a job from outside.
struct ControlFlags {
  enum class Verb : uint8_t { kStatus, kLogs, kStop, kScale, kRestart };

  Verb verb = Verb::kStatus;
  host::JobLocator locator;
  bool json = false;
  bool watch = false;      // status.
  host::LogQuery logs;     // logs. Its role and id also name the node for restart.
  int32_t workers = 0;     // scale. 0: as many as it has.
  int32_t shards = 0;      // The same.
  absl::Duration timeout;  // stop, scale, restart.
};

// The help or the version.
struct TextToPrint {
  std::string text;
};

struct UsageError {
  std::string message;
  bool json = false;
};

using Command = std::variant<JobFlags, ServeFlags, CheckpointToolFlags, ControlFlags, ImageFlags,
                             host::ShardArguments, host::WorkerArguments, TextToPrint, UsageError>;

// `arguments` exclude the program's name.
Command ParseCommandLine(std::span<const std::string> arguments);

// "4096", "500MB", "1.5G" or "2GiB". Nothing for any other text, or for less than a byte.
std::optional<uint64_t> ParseByteSize(const std::string& text);

}  // namespace tensorkeep::cli
