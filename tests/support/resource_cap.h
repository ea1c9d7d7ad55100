#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <optional>

#include "tests/support/sanitized.h"

namespace tensorkeep {

// Lowers one of this process's limits while it lives.
class ResourceCap {
 public:
  ResourceCap(int resource, rlim_t most) : resource_(resource) {
    EXPECT_EQ(getrlimit(resource_, &before_), 0);
    const rlimit cap = {std::min(most, before_.rlim_cur), before_.rlim_max};
    EXPECT_EQ(setrlimit(resource_, &cap), 0);
  }
  ResourceCap(const ResourceCap&) = delete;
  ResourceCap& operator=(const ResourceCap&) = delete;
  ~ResourceCap() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

// Allows so much more address space, and 30 s more of CPU time. Past those a test fails with
// std::bad_alloc or SIGXCPU. Sanitizers need far more of both, so they run without.
class MemoryAndTimeCap {
 public:
  explicit MemoryAndTimeCap(size_t mebibytes) {
    if (kSanitized) return;
    size_t pages = 0;
    EXPECT_TRUE(std::ifstream("/proc/self/statm") >> pages);
    memory_.emplace(RLIMIT_AS, (pages * getpagesize()) + (mebibytes << 20));
    time_.emplace(RLIMIT_CPU, (std::clock() / CLOCKS_PER_SEC) + 30);
  }

 private:
  std::optional<ResourceCap> memory_;
  std::optional<ResourceCap> time_;
};

}  // namespace tensorkeep
