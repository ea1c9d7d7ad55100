#include "ps/process_memory.h"

#include <absl/strings/str_split.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

namespace tensorkeep {

uint64_t OwnMemoryBytes() {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - std::min(resident, of_files)) * getpagesize();
}

void ReleaseFreeMemory() { malloc_trim(0); }

uint64_t MemoryLimit(const std::filesystem::path& root) {
  auto limit = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * getpagesize());
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3 || (!fields[1].empty() && fields[1] != "memory")) continue;
    const char* file = fields[1].empty() ? "memory.max" : "memory.limit_in_bytes";  // v2 or v1.
    // A container may have only its own group mounted, as the top one.
    std::filesystem::path group = std::filesystem::path(fields[2]).relative_path();
    for (bool more = true; more; group = group.parent_path()) {
      uint64_t bytes = 0;
      std::ifstream(root / "sys/fs/cgroup" / fields[1] / group / file) >> bytes;
      if (bytes > 0) limit = std::min(limit, bytes);
      more = !group.empty();
    }
  }
  return limit;
}

}  // namespace tensorkeep
