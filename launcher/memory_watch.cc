#include "launcher/memory_watch.h"

#include <absl/strings/str_split.h>

#include <csignal>
#include <fstream>
#include <system_error>
#include <vector>

namespace tensorkeep::launcher {
namespace {

// The file with the cgroup's count of OOM kills, in version 1 or 2. Empty if there is none.
std::filesystem::path OomCounters(const std::filesystem::path& root) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / fields[1];
    const char* name = fields[1].empty() ? "memory.events" : "memory.oom_control";
    // The nearest group with a memory controller counts. A container may see that one at the top.
    for (auto group = std::filesystem::path(fields[2]).relative_path();;
         group = group.parent_path()) {
      if (std::error_code absent; exists(mount / group / name, absent)) return mount / group / name;
      if (group.empty()) break;
    }
  }
  return {};
}

int64_t OomKills(const std::filesystem::path& counters) {
  std::ifstream file(counters);
  std::string name;
  for (int64_t count = 0; file >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return 0;
}

}  // namespace

MemoryWatch::MemoryWatch(const std::filesystem::path& root)
    : counters_(OomCounters(root)), kills_before_(OomKills(counters_)) {}

std::string MemoryWatch::CauseOf(const NodeExit& exit, std::string_view log_tail) const {
  if (exit.clean()) return "";
  const std::string plain = ToString(exit).substr(NodeName(exit.node).size() + 1);
  if (exit.signal == SIGKILL) {
    // The kernel counts its kills, but does not say whose they were.
    if (OomKills(counters_) <= kills_before_) return "";
    return plain +
           ", probably for lack of memory: the kernel's OOM killer has struck since it started";
  }
  const bool said_so = log_tail.find("bad_alloc") != std::string_view::npos;
  return said_so ? "ran out of memory (std::bad_alloc), and " + plain : "";
}

}  // namespace tensorkeep::launcher
