#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "launcher/child_process.h"
#include "launcher/launcher.h"

namespace tensorkeep::launcher {

// Runs nodes as child processes, which die with the launcher and with this process. So do the
// children of a wrapper, and of any program but the launcher's own, which has none.
class ProcessLauncher final : public Launcher {
 public:
  // Each node's output is appended to its log in `log_dir`, which must exist. With a `wrapper`,
  // each node runs as `wrapper PROGRAM ARGUMENTS...`.
  ProcessLauncher(std::filesystem::path program, std::filesystem::path log_dir,
                  std::string wrapper = "");

  static std::filesystem::path LogPath(const std::filesystem::path& log_dir, NodeId node);

  absl::StatusOr<NodeInfo> Start(NodeId node, const NodeCommand& command,
                                 ExitHandler on_exit) override;
  void Terminate(NodeId node) override;
  void Kill(NodeId node) override;
  void End(std::span<const NodeId> nodes, absl::Duration grace) override;
  std::string LogTail(NodeId node) const override;

 private:
  ChildProcess::Command Expand(NodeId node, const NodeCommand& command) const;
  void Signal(NodeId node, int signal);
  bool AwaitExit(NodeId node, absl::Time deadline);

  const std::filesystem::path program_;
  const std::filesystem::path log_dir_;
  const std::string wrapper_;
  // A process that has ended stays until the next Start.
  std::map<NodeId, std::unique_ptr<ChildProcess>> processes_;
  // Only for logs that begin with an earlier process's output: where that ends.
  std::map<NodeId, uintmax_t> log_starts_;
};

// The file that this process was started from.
absl::StatusOr<std::filesystem::path> ThisProgram();

}  // namespace tensorkeep::launcher
