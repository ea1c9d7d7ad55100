#include "launcher/node.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <utility>

namespace tensorkeep::launcher {

namespace {

// By Role.
constexpr std::array kRoleNames = {"master", "ps", "worker", "standby", "incoming"};

}  // namespace

std::string RoleName(Role role) { return kRoleNames.at(static_cast<size_t>(role)); }

std::optional<Role> ParseRole(std::string_view name) {
  const auto* const found = std::ranges::find(kRoleNames, name);
  if (found == kRoleNames.end()) return std::nullopt;
  return static_cast<Role>(found - kRoleNames.begin());
}

std::string NodeName(NodeId node) { return absl::StrCat(RoleName(node.role), "-", node.id); }

std::string ToString(const NodeExit& exit) {
  const std::string name = NodeName(exit.node);
  if (!exit.cause.empty()) return absl::StrCat(name, " ", exit.cause);
  if (exit.is_spill_failure()) return name + " could not use its --spill-dir, and its log says why";
  if (exit.signal == 0) return absl::StrCat(name, " exited with code ", exit.code);
  // The signals that usually end a process. glibc has names for them only since 2.32.
  constexpr std::pair<int, const char*> kNames[] = {
      {SIGABRT, "SIGABRT"}, {SIGALRM, "SIGALRM"}, {SIGBUS, "SIGBUS"},   {SIGFPE, "SIGFPE"},
      {SIGHUP, "SIGHUP"},   {SIGILL, "SIGILL"},   {SIGINT, "SIGINT"},   {SIGKILL, "SIGKILL"},
      {SIGPIPE, "SIGPIPE"}, {SIGQUIT, "SIGQUIT"}, {SIGSEGV, "SIGSEGV"}, {SIGSYS, "SIGSYS"},
      {SIGTERM, "SIGTERM"}, {SIGTRAP, "SIGTRAP"}, {SIGUSR1, "SIGUSR1"}, {SIGUSR2, "SIGUSR2"},
      {SIGXCPU, "SIGXCPU"}, {SIGXFSZ, "SIGXFSZ"}};
  for (const auto& [number, signal] : kNames) {
    if (number == exit.signal) return absl::StrCat(name, " was killed by ", signal);
  }
  return absl::StrCat(name, " was killed by signal ", exit.signal);
}

}  // namespace tensorkeep::launcher
