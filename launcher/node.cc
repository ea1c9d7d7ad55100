#include "launcher/node.h"

#include <absl/strings/str_cat.h>

#include <cstring>

namespace tensorkeep::launcher {

std::string RoleName(Role role) {
  if (role == Role::kMaster) return "master";
  return role == Role::kShard ? "ps" : "worker";
}

std::optional<Role> ParseRole(std::string_view name) {
  for (const Role role : {Role::kMaster, Role::kShard, Role::kWorker}) {
    if (name == RoleName(role)) return role;
  }
  return std::nullopt;
}

std::string NodeName(NodeId node) { return absl::StrCat(RoleName(node.role), "-", node.id); }

std::string ToString(const NodeExit& exit) {
  const std::string name = NodeName(exit.node);
  if (!exit.cause.empty()) return absl::StrCat(name, " ", exit.cause);
  if (exit.signal == 0) return absl::StrCat(name, " exited with code ", exit.code);
  const char* abbreviation = sigabbrev_np(exit.signal);
  if (abbreviation == nullptr) return absl::StrCat(name, " was killed by signal ", exit.signal);
  return absl::StrCat(name, " was killed by SIG", abbreviation);
}

}  // namespace tensorkeep::launcher
