#pragma once

#include <absl/time/time.h>

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "launcher/node.h"
#include "tensorkeep/status.h"

namespace tensorkeep::launcher {

// What a node runs.
struct NodeCommand {
  std::string program;  // Looked up in PATH if it has no '/'. Empty: the launcher's own.
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;  // On top of the launcher's.
  LaunchId launch;
};

// A node that was pending has started, or is pending for another reason.
struct NodeNews {
  NodeInfo info;
  int32_t launch = 0;
};

// Starts, watches and ends a job's nodes. It decides nothing. Use it from one thread at a time.
class Launcher {
 public:
  // Runs on any thread, and must not call the launcher.
  using ExitHandler = std::function<void(const NodeExit&)>;

  virtual ~Launcher() = default;

  // The nodes that have outlived earlier masters. It ends those that are not adoptable.
  virtual std::vector<EarlierNode> FindEarlierNodes(uint64_t /*incarnation*/) { return {}; }

  // After a success, `on_exit` is called once, however the node ends. An id can be used again when
  // its node has ended. If an earlier master's node is that very launch, it is adopted instead,
  // and if it has ended, `on_exit` is called at once.
  virtual absl::StatusOr<NodeInfo> Start(NodeId node, const NodeCommand& command,
                                         ExitHandler on_exit) = 0;

  // The news since the last call. An error means that nodes cannot be started or watched.
  virtual absl::StatusOr<std::vector<NodeNews>> TakeNews() { return std::vector<NodeNews>(); }

  // These do not wait, and do nothing to a node that is not running.
  virtual void Terminate(NodeId node) = 0;  // Asks it to end.
  virtual void Kill(NodeId node) = 0;       // Ends it, even if it is frozen.

  // Asks the nodes to end, and kills those still there after `grace`. Returns when all are gone
  // and their handlers have returned. Nodes that are not running are passed over.
  virtual void End(std::span<const NodeId> nodes, absl::Duration grace) = 0;

  // The last lines that a node wrote. Empty if there are none.
  virtual std::string LogTail(NodeId node) const = 0;
};

}  // namespace tensorkeep::launcher
