#pragma once

#include <absl/time/time.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "checkpoint/store/store.h"
#include "master/state/job_status.h"
#include "tests/support/program.h"
#include "tests/support/scratch_dir.h"

namespace tensorkeep::chaos {

// A `train` or `cluster` job on real processes, in a directory of its own, seen through its status.
class WatchedJob {
 public:
  // Runs `command` with --job-dir and --json, and if `mirrored` with --checkpoint-dir.
  explicit WatchedJob(const Arguments& command, bool mirrored = false);

  // Gives the command again, once the master has ended.
  void Resume();

  Program& master() { return *master_; }
  const checkpoint::CheckpointStore& store() const { return store_; }
  std::filesystem::path mirror_dir() const { return dir_.path() / "mirror"; }

  // The present master's latest. Empty until it has written one.
  const master::JobStatus& status();
  // Of all the conditions and events that status() has come across.
  const std::set<std::string>& reasons() const { return reasons_; }

  // Polls until `condition` holds. False if the master ends or the test fails first, as it does
  // after two minutes.
  bool Await(const std::function<bool(const master::JobStatus&)>& condition);
  bool AwaitRunning();
  // The master's exit code. One that hangs is killed.
  int AwaitExit();

  // Whether the process is the master or one of its children, and has not ended.
  bool Owns(int pid) const;

  // The status and the ends of the logs, for a failure's message.
  std::string Report();

 private:
  ScratchDir dir_;
  const checkpoint::CheckpointStore store_{dir_.path() / "job"};
  Arguments command_;
  std::unique_ptr<Program> master_;
  master::JobStatus status_;
  std::set<std::string> reasons_;
};

// Of a node that is a process now.
std::optional<int> PidOf(const master::JobStatus& status, launcher::NodeId node);

}  // namespace tensorkeep::chaos
