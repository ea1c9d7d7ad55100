#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "checkpoint/store/store.h"
#include "core/cluster.h"
#include "ps/shard_stats.h"
#include "rpc/server/server.h"
#include "tensorkeep/status.h"

namespace tensorkeep::ps {

struct ShardServerOptions {
  int32_t shard = 0;
  ClusterSettings settings;
  std::string listen_address = "127.0.0.1:0";
  std::string master_address;  // Where to register and send heartbeats. Empty: nowhere.
  std::string job_dir;         // Where checkpoints and the log are. Empty: there are none.
  // What the incarnation started from. Its own newest checkpoint, if it has one, comes first.
  std::optional<checkpoint::RestoreOptions> restore;

  IncarnationId incarnation = 0;
  int32_t launch = 0;  // Tells this process from the shard's earlier ones.
  Durability durability = Durability::kNone;
  // The incarnation has acknowledged nothing yet, so the shard starts a new log. Otherwise a log
  // that is missing has been lost.
  bool new_log = true;
  uint64_t log_limit = 0;      // In bytes. 0: twice the shard's size, and at least 1 GiB.
  std::string checkpoint_dir;  // The job's mirror, for checkpoints that `job_dir` has lost.

  std::string advertised_host;  // By which others reach it. Empty: the one that it listens on.
  Credentials credentials;
  rpc::CallObserver observer;  // May be empty.
  uint64_t memory_budget = 0;  // In bytes, for the whole process. 0: none.

  int32_t replica = 0;        // Whose folder it writes in.
  bool has_standbys = false;  // Needs a master and a log.
  int64_t standby_epoch = 0;  // Unless 0, it starts as the standby of that epoch, with a new log.
  bool moved = false;  // Its model comes from a move, so a source of first weights may have gone.
  bool incoming = false;  // It starts empty, for a move to fill.
  bool checkpoints_at_master =
      false;  // Only the shard's own folder of `job_dir` is on this machine.

  std::string spill_dir;     // For the rows that the budget has no room for. Empty: none.
  uint64_t cache_bytes = 0;  // For tests: how much of the rows stays in memory. 0: by the budget.
  // Gets the error of a spill directory, and ends the process.
  std::function<void(const absl::Status&)> on_spill_error;
};

// A shard behind its gRPC service. It serves until it is destroyed.
class ShardServer {
 public:
  // Sends heartbeats from the start, recovers the shard, serves it and registers. If its log cannot
  // bring it back, the master is told so before the error is returned.
  static absl::StatusOr<std::unique_ptr<ShardServer>> Start(const ShardServerOptions& options);
  ~ShardServer();

  const std::string& address() const;

  ShardStats Stats() const;
  bool is_standby() const;
  // Since a master last answered a heartbeat, or else since the start.
  absl::Duration TimeWithoutMaster() const;

  // One line, for the node's log.
  std::string DescribeRecovery() const;

  // After SIGTERM. Tells the master, and serves until it dismisses the shard or does not answer, or
  // until `hurry`. Then stops serving and closes the log cleanly, which destruction does not.
  absl::Status Leave(const std::stop_token& hurry);

 private:
  struct State;

  explicit ShardServer(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace tensorkeep::ps
