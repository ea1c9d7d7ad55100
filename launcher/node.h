#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep {

enum class Role : uint8_t { kMaster, kShard, kWorker };

// "master", "ps" or "worker".
std::string RoleName(Role role);
std::optional<Role> ParseRole(std::string_view name);

struct NodeId {
  Role role = Role::kShard;
  int32_t id = 0;

  auto operator<=>(const NodeId&) const = default;
};

// For example "ps-0".
std::string NodeName(NodeId node);

// A node that has been started.
struct NodeInfo {
  NodeId node;
  std::optional<int> pid;  // Of a process on this machine.
};

// The exit code of a node that gave up waiting for another, as in sysexits.h.
inline constexpr int kTemporaryFailureCode = 75;

// How a node ended.
struct NodeExit {
  bool clean() const { return signal == 0 && code == 0; }
  // Whether another attempt may do better. A shell reports its child's signal as 128 and more.
  bool retryable() const { return signal != 0 || code >= 128 || code == kTemporaryFailureCode; }

  NodeId node;
  int code = 0;    // Its exit code, if `signal` is 0.
  int signal = 0;  // The signal that killed it.
};

// For example "ps-0 was killed by SIGKILL".
std::string ToString(const NodeExit& exit);

}  // namespace tensorkeep
