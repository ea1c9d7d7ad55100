#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "cli/flags/flag_group.h"
#include "cli/flags/flags.h"

namespace tensorkeep::cli {

// --name, and the flags that say which cluster the job is in.
CLI::Option* AddJobNameFlags(FlagGroup group, std::string& name, kubernetes::ClusterChoice& cluster,
                             const char* name_help);

// --launcher and all that goes with Kubernetes, for a command that runs a master. Create it once
// the command has its other flags.
class LauncherFlags {
 public:
  LauncherFlags(CLI::App& command, JobFlags& job);
  LauncherFlags(const LauncherFlags&) = delete;
  LauncherFlags& operator=(const LauncherFlags&) = delete;

  // After parsing: gives the job its KubernetesFlags, if it is to be submitted. `rest` is the
  // command line from "--" on.
  absl::Status Finish(std::span<const std::string> rest);

 private:
  // Takes a value for one role's pods. False if it is malformed.
  using Setter = std::function<bool(const std::string&, kubernetes::PodSettings&)>;

  void AddRoleFlags(const FlagGroup& group);
  void AddJobFlags(FlagGroup group);
  // A repeatable flag whose value may start with a role and a colon.
  void AddForRoles(FlagGroup group, const char* name, const char* kind, const char* help,
                   const Setter& set);
  absl::Status CheckFlagsFit() const;
  std::vector<std::string> MasterArguments(std::span<const std::string> rest) const;

  CLI::App& command_;
  JobFlags& job_;
  bool on_kubernetes_ = false;
  KubernetesFlags flags_;
  std::string image_;
  std::string worker_image_;
  // What was given for one role, which goes on top of what was given for all.
  std::vector<std::function<void()>> overrides_;
};

}  // namespace tensorkeep::cli
