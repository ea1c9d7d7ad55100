#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "launcher/node.h"

namespace tensorkeep::launcher {

// Tells whether a child of this process has died for lack of memory, which its exit status does not
// say. Make it before the child starts.
class MemoryWatch {
 public:
  // `root` holds proc/ and sys/.
  explicit MemoryWatch(const std::filesystem::path& root = "/");

  // For NodeExit::cause. Empty if nothing points to memory.
  std::string CauseOf(const NodeExit& exit, std::string_view log_tail) const;

 private:
  std::filesystem::path counters_;  // Of this process's cgroup, which its children share.
  int64_t kills_before_;
};

}  // namespace tensorkeep::launcher
