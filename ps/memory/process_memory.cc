#include "ps/memory/process_memory.h"

#include <absl/strings/str_split.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

namespace tensorkeep::ps {
namespace {

// In bytes.
struct ProcessSize {
  uint64_t mapped = 0;
  uint64_t own = 0;
  uint64_t data = 0;  // Mapped privately, for writing.
};

ProcessSize MeasureProcess() {
  uint64_t mapped = 0;
  uint64_t resident = 0;
  uint64_t of_files = 0;
  uint64_t unused = 0;
  uint64_t data = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files >> unused >> unused >> data;
  const uint64_t page = getpagesize();
  return {mapped * page, (resident - std::min(resident, of_files)) * page, data * page};
}

uint64_t SoftLimit(int resource) {
  rlimit limit = {};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

uint64_t Left(uint64_t limit, uint64_t used) { return limit - std::min(limit, used); }

}  // namespace

uint64_t OwnMemoryBytes() { return MeasureProcess().own; }

uint64_t MemoryUsedOf(uint64_t budget) {
  const ProcessSize size = MeasureProcess();
  const uint64_t mappable =
      std::min(Left(SoftLimit(RLIMIT_DATA), size.data), Left(SoftLimit(RLIMIT_AS), size.mapped));
  return std::max(size.own, Left(budget, mappable));
}

uint64_t MappingLimit() { return std::min(SoftLimit(RLIMIT_DATA), SoftLimit(RLIMIT_AS)); }

void FitReservesTo(uint64_t budget) {
  // Each arena keeps the buffers that it has freed, and maps 64 MiB at a time.
  constexpr uint64_t kBytesPerArena = uint64_t{512} << 20;
  constexpr uint64_t kUsualArenasPerCore = 8;
  const uint64_t arenas = std::max<uint64_t>(1, budget / kBytesPerArena);
  if (arenas < kUsualArenasPerCore * std::thread::hardware_concurrency()) {
    mallopt(M_ARENA_MAX, static_cast<int>(arenas));
  }
  if (MappingLimit() == RLIM_INFINITY) return;
  // Each call has a thread, whose stack counts whole.
  constexpr size_t kStackBytes = 1 << 20;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_setattr_default_np(&attributes);
  pthread_attr_destroy(&attributes);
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

}  // namespace tensorkeep::ps
