#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/flags/command_line.h"
#include "cli/flags/flag_group.h"

namespace tensorkeep::cli {

// --name, and the flags that say which cluster the job is in.
CLI::Option* AddJobNameFlags(FlagGroup group, std::string& name, kubernetes::ClusterChoice& cluster,
                             const char* name_help);

// --launcher and all that goes with Kubernetes, for a command that runs a master. Create it once
// the command has its other flags.
class LauncherFlags {
 public:
  LauncherFlags(CLI::App& command, job::Description& job);
  LauncherFlags(const LauncherFlags&) = delete;
  LauncherFlags& operator=(const LauncherFlags&) = delete;

  // After parsing: completes the description's pods, and returns how the job is to be submitted, if
  // it is. `rest` is the command line from "--" on.
  absl::StatusOr<std::optional<SubmitFlags>> Finish(std::span<const std::string> rest);

 private:
  // Takes a value for one role's pods. False if it is malformed.
  using Setter = std::function<bool(const std::string&, job::PodSettings&)>;

  void AddRoleFlags(const FlagGroup& group);
  void AddJobFlags(FlagGroup group);
  // A repeatable flag whose value may start with a role and a colon.
  void AddForRoles(FlagGroup group, const char* name, const char* kind, const char* help,
                   const Setter& set);
  absl::Status CheckFlagsFit() const;
  std::vector<std::string> MasterArguments(std::span<const std::string> rest) const;

  CLI::App& command_;
  job::Description& job_;
  bool on_kubernetes_ = false;
  SubmitFlags submit_;
  std::string image_;
  std::string worker_image_;
  // What was given for one role, which goes on top of what was given for all.
  std::vector<std::function<void()>> overrides_;
};

}  // namespace tensorkeep::cli
