#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/node.h"
#include "master/state/feed_status.h"
#include "tensorkeep/version.h"

// What a job says of itself. It outlives the master, so a job that resumes keeps its past.
namespace tensorkeep::master {

enum class ConditionType : uint8_t {
  kCreated,
  kRunning,
  kRestarting,
  kSucceeded,
  kFailed,
  kSuspended,  // By its owner, with work left.
};

// "Created", "Running", "Restarting", "Succeeded", "Failed" or "Suspended".
std::string ConditionName(ConditionType type);

struct Condition {
  ConditionType type = ConditionType::kCreated;
  bool holds = true;   // Running and Restarting stop holding when the job ends.
  std::string reason;  // One CamelCase word.
  std::string message;
  absl::Time updated;
  absl::Time since;  // When it came to hold, or ceased to.
};

struct StatusEvent {
  absl::Time time;
  bool warning = false;
  std::string reason;  // One CamelCase word.
  std::string message;
  bool routine = false;  // It comes too often to be kept, and is only counted.
};

enum class NodeState : uint8_t {
  kStarting,  // Waiting to be launched, or still recovering.
  kRunning,
  kSucceeded,
  kFailed,
  kStopped,  // With its job, which is suspended.
};

// "Starting", "Running", "Succeeded", "Failed" or "Stopped".
std::string NodeStateName(NodeState state);

// proto/cluster.proto describes the fields, in SpillReport.
struct SpillStatus {
  int64_t cold_rows = 0;
  int64_t disk_bytes = 0;
  double hit_rate = 0;
  double read_seconds = 0;
};

// What a shard holds, as of its last heartbeat.
struct ShardSize {
  int64_t rows = 0;
  int64_t memory_bytes = 0;
  int64_t memory_budget = 0;  // 0: none.
  std::optional<SpillStatus> spill;
};

struct NodeStatus {
  launcher::NodeId node;
  NodeState state = NodeState::kStarting;
  std::optional<int> pid;  // While it is a process on the master's machine.
  int32_t restarts = 0;    // For a worker: how many it has replaced.
  std::string pod;
  std::string obstacle;              // Why its pod has not started.
  std::optional<ShardSize> size;     // Of a shard, while it serves.
  std::optional<int64_t> lag_bytes;  // Of a standby: how much of its primary's log it lacks.
};

// A change in the number of shards that is under way.
struct MoveStatus {
  int32_t from = 0;
  int32_t to = 0;
  int64_t rows_moved = 0;
  int64_t rows = 0;  // 0 until the copying has begun.
};

// Counts processes, not nodes: a relaunched shard has failed once for each death.
struct RoleCounts {
  int64_t active = 0;
  int64_t succeeded = 0;
  int64_t failed = 0;
};

struct JobStatus {
  static constexpr size_t kMaxEvents = 200;

  // The last condition's type.
  ConditionType state() const;
  // Only its command, given again, takes the job any further.
  bool final() const { return state() >= ConditionType::kSucceeded; }
  // The state of the nodes that end with the master.
  NodeState fate_of_nodes() const;
  RoleCounts CountsOf(launcher::Role role) const;

  // Puts the condition last. Running and Restarting replace each other, and nothing follows
  // a final one. A condition given again with its reason stays in place, and only takes the
  // message. Keeps the start and completion times.
  void Set(ConditionType type, std::string reason, std::string message, absl::Time now);
  // Drops the oldest beyond kMaxEvents.
  void Add(StatusEvent event);
  // For a status whose master has gone: no process or address is left, and a job that had not ended
  // is Restarting, until it has another master. A second call changes nothing.
  void NoteMasterGone(absl::Time now);

  Version version = 0;
  std::string address;  // The master's, while it listens.
  std::string page;     // The URL of its status page, if it has one.
  std::vector<Condition> conditions;
  std::optional<absl::Time> start_time;
  std::optional<absl::Time> completion_time;
  std::map<launcher::Role, RoleCounts> counts;
  // The master, the shards with their standbys, and the latest worker of each rank.
  std::vector<NodeStatus> nodes;
  std::deque<StatusEvent> events;  // Oldest first.
  int64_t promotions = 0;          // Of standbys.
  std::optional<MoveStatus> move;
  std::optional<FeedStatus> following;
};

}  // namespace tensorkeep::master
