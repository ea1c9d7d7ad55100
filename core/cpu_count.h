#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace tensorkeep {

// How many threads this process can keep running: its cores, or its CPU quota if that is less. At
// least 1. It is read once.
size_t UsableCpuCount();

// The tightest quota of this process's cgroups (v1 or v2) and of those above them, in CPUs, rounded
// up. Empty if there is none. `root` is what holds /proc and /sys.
std::optional<size_t> CpuQuota(const std::filesystem::path& root = "/");

}  // namespace tensorkeep
