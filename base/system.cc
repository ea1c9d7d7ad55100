#include "base/system.h"

#include <absl/strings/str_split.h>
#include <sys/random.h>
#include <tbb/info.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <vector>

namespace tensorkeep::base {
namespace {

bool ListsCpu(absl::string_view controllers) {
  const std::vector<absl::string_view> names = absl::StrSplit(controllers, ',');
  return std::ranges::count(names, "cpu") > 0;
}

// This process's group in v2's hierarchy, or in the one of v1 that has the CPU. Empty if none.
std::filesystem::path OwnCpuGroup(const std::filesystem::path& root, bool v2) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() == 3 && (v2 ? fields[1].empty() : ListsCpu(fields[1]))) return fields[2];
  }
  return {};
}

// No quota reads as "max" in v2, and as -1 in v1.
std::optional<size_t> QuotaOfGroup(const std::filesystem::path& folder, bool v2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (v2) {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return ((quota - 1) / period) + 1;
}

}  // namespace

uint64_t RandomId() {
  // Making a std::random_device asks the CPU for its features, which is slow in a virtual machine.
  uint64_t id = 0;
  while (getrandom(&id, sizeof(id), 0) != sizeof(id) || id == 0) {
  }
  return id;
}

std::string BootId() {
  std::string id;
  std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), id, '\0');
  return id;
}

size_t UsableCpuCount() {
  static const size_t kCount =
      std::min<size_t>(tbb::info::default_concurrency(), CpuQuota().value_or(SIZE_MAX));
  return kCount;
}

std::optional<size_t> CpuQuota(const std::filesystem::path& root) {
  constexpr size_t kMountedGroup = 3;
  constexpr size_t kMountPoint = 4;
  std::optional<size_t> tightest;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // "ID PARENT DEVICE GROUP POINT ... - TYPE SOURCE OPTIONS", as proc(5) has it.
    const std::vector<std::string> fields = absl::StrSplit(line, ' ');
    if (fields.size() < kMountPoint + 4) continue;
    const std::string& type = fields[fields.size() - 3];
    const bool v2 = type == "cgroup2";
    if (!v2 && (type != "cgroup" || !ListsCpu(fields.back()))) continue;
    // A container may have only its own group mounted, as the top one.
    std::filesystem::path group = OwnCpuGroup(root, v2).lexically_relative(fields[kMountedGroup]);
    if (group.empty() || *group.begin() == "..") continue;
    const auto top = root / std::filesystem::path(fields[kMountPoint]).relative_path();
    for (bool more = true; more; group = group.parent_path()) {
      if (const std::optional<size_t> quota = QuotaOfGroup(top / group, v2)) {
        tightest = std::min(*quota, tightest.value_or(SIZE_MAX));
      }
      more = !group.empty();
    }
  }
  return tightest;
}

}  // namespace tensorkeep::base
