#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "cli/flags/flags.h"
#include "launcher/node.h"

namespace tensorkeep::cli {

struct ControlFlags {
  // In the order of kControlCommands.
  enum class Verb : uint8_t { kStatus, kLogs, kStop, kScale, kRestart };

  Verb verb = Verb::kStatus;
  std::string job_dir;
  rpc::CredentialFiles credentials;  // Empty fields: the environment's.
  // Instead, for a job on Kubernetes.
  std::string name;
  kubernetes::ClusterChoice cluster;
  bool json = false;
  bool follow = false;  // status --watch, logs --follow.

  // logs, restart.
  std::optional<launcher::Role> role;
  std::optional<int32_t> id;

  std::optional<int64_t> tail;  // logs.
  int32_t workers = 0;          // scale.
  absl::Duration timeout;       // stop, scale, restart.
};

using ControlRequest = std::variant<TextToPrint, UsageError, ControlFlags>;

// words[0] is the command's name.
ControlRequest ParseControlFlags(std::span<const std::string> words);

}  // namespace tensorkeep::cli
