#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep::launcher {

// A launcher knows only the first three. A shard's processes change roles as they run, so only the
// master can say which is a standby, or is coming in with a move.
enum class Role : uint8_t { kMaster, kShard, kWorker, kStandby, kIncoming };

// "master", "ps", "worker", "standby" or "incoming".
std::string RoleName(Role role);
std::optional<Role> ParseRole(std::string_view name);

struct NodeId {
  Role role = Role::kShard;
  int32_t id = 0;
  int32_t replica = 0;  // Of a shard. All its replicas have one name, and write to one log.

  auto operator<=>(const NodeId&) const = default;
};

// For example "ps-0".
std::string NodeName(NodeId node);

// A node that has been started.
struct NodeInfo {
  NodeId node;
  std::optional<int> pid;  // Of a process on this machine.
  std::string pod;
  bool pending = false;   // Its program does not run yet.
  std::string obstacle;   // What keeps it pending, if that is known.
  bool hopeless = false;  // Waiting will not remove the obstacle.

  bool operator==(const NodeInfo&) const = default;
};

// Tells a process from the others that have had its node's place.
struct LaunchId {
  uint64_t incarnation = 0;  // The first of its history, which a move does not change.
  int32_t number = 0;        // How many launches came before it.
  int32_t rank = 0;          // Of a worker.

  bool operator==(const LaunchId&) const = default;
};

// A node that an earlier master started.
struct EarlierNode {
  NodeId node;
  LaunchId launch;
  // It is of the same incarnation, and runs or has ended in a way that is not to be tried again.
  bool adoptable = false;
  bool ended = false;
};

// The exit code of a node that gave up waiting for another, as in sysexits.h.
inline constexpr int kTemporaryFailureCode = 75;
// That of a shard whose spill directory has failed it. Its successor starts with an empty one.
inline constexpr int kSpillFailureCode = 74;

// How a node ended.
struct NodeExit {
  bool clean() const { return signal == 0 && code == 0 && !disrupted; }
  bool is_spill_failure() const { return node.role != Role::kWorker && code == kSpillFailureCode; }
  // Whether another attempt may do better. A shell reports its child's signal as 128 and more.
  bool retryable() const {
    return disrupted || signal != 0 || code >= 128 || code == kTemporaryFailureCode ||
           is_spill_failure();
  }

  NodeId node;
  int code = 0;            // Its exit code, if `signal` is 0.
  int signal = 0;          // The signal that killed it.
  bool disrupted = false;  // It was evicted or deleted, so its code means nothing.
  bool out_of_memory = false;
  std::string cause;  // What follows its name in a message, if the launcher knows more than a code.
};

// For example "ps-0 was killed by SIGKILL".
std::string ToString(const NodeExit& exit);

}  // namespace tensorkeep::launcher
