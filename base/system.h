#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>

// What the operating system gives a process: CPUs, an environment and randomness.
namespace tensorkeep::base {

// How many threads this process can keep running: its cores, or its CPU quota if that is less. At
// least 1. It is read once.
size_t UsableCpuCount();

// The tightest quota of this process's cgroups (v1 or v2) and of those above them, in CPUs, rounded
// up. Empty if there is none. `root` is what holds /proc and /sys.
std::optional<size_t> CpuQuota(const std::filesystem::path& root = "/");

// Empty if it is not set.
inline std::string EnvironmentVariable(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment.
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// A name that nothing else has had. Never 0, never derived from a job's seed, and not to be
// guessed.
uint64_t RandomId();

// Changes when the machine restarts. Empty where the kernel does not say.
std::string BootId();

}  // namespace tensorkeep::base
