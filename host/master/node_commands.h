#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "checkpoint/log/incarnation.h"
#include "job/description.h"
#include "launcher/launcher.h"
#include "master/state/job_events.h"

namespace tensorkeep::host {

// Turns the master's decision to start a node into the command that the node runs.
struct NodeCommands {
  // `endpoints` are the node's own.
  launcher::NodeCommand For(const master::action::StartNode& start,
                            const checkpoint::Incarnation& incarnation,
                            const job::Endpoints& endpoints) const;

  const job::Description& description;
  std::filesystem::path job_dir;  // The description may leave it to be made up.
  std::map<std::string, std::string> script_environment;  // What a script needs to know of its run.
};

}  // namespace tensorkeep::host
