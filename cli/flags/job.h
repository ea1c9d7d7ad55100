#pragma once

#include <CLI/CLI.hpp>
#include <optional>
#include <span>
#include <string>

#include "cli/flags/command_line.h"
#include "cli/flags/kubernetes.h"
#include "tensorkeep/status.h"

namespace tensorkeep::cli {

inline constexpr const char* kTakesNoScript = "this command takes no worker command after --";

// Adds the command for one kind of job to `app`. Its flags parse straight into a job::Description.
class JobParser {
 public:
  JobParser(CLI::App& app, job::Kind kind);
  JobParser(const JobParser&) = delete;
  JobParser& operator=(const JobParser&) = delete;

  bool parsed() const { return command_.parsed(); }

  // After parsing: checks the flags against each other. `rest` is the command line from "--" on.
  absl::StatusOr<JobFlags> Finish(std::span<const std::string> rest);

 private:
  absl::Status DoWithoutJobDir();
  absl::Status TakeScript(std::span<const std::string> words);
  absl::Status PrepareToFollow();
  absl::Status CheckTraining();
  absl::Status CheckScoring() const;

  CLI::App& command_;
  JobFlags flags_;
  std::optional<LauncherFlags> launcher_;  // Made last, as it looks at the other flags.
};

}  // namespace tensorkeep::cli
