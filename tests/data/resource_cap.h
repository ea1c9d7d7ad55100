#pragma once

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <algorithm>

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

}  // namespace tensorkeep
