#include "base/system.h"

#include <gtest/gtest.h>

#include "tests/support/scratch_dir.h"

namespace tensorkeep::base {
namespace {

TEST(CpuQuotaTest, TheTightestOfNestedV2GroupsCountsRoundedUp) {
  const ScratchDir root;
  EXPECT_EQ(CpuQuota(root.path()), std::nullopt);
  root.Write("proc/self/mountinfo",
             "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
             "2 1 0:2 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  root.Write("proc/self/cgroup", "0::/pods/pod/own\n");
  root.Write("sys/fs/cgroup/pods/pod/own/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/pods/other/cpu.max", "1000 100000\n");
  EXPECT_EQ(CpuQuota(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  root.Write("sys/fs/cgroup/pods/pod/cpu.max", "125000 50000\n");
  EXPECT_EQ(CpuQuota(root.path()), 3);

  root.Write("proc/self/cgroup", "0::/\n");  // In a cgroup namespace.
  root.Write("sys/fs/cgroup/cpu.max", "5000 100000\n");
  EXPECT_EQ(CpuQuota(root.path()), 1);
}

TEST(CpuQuotaTest, V1GroupsAreFoundBelowTheOneThatIsMounted) {
  const ScratchDir root;
  root.Write("proc/self/mountinfo",
             "1 0 0:1 /docker/id /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
             "2 0 0:2 /docker/id /cg/cpu,cpuacct ro master:1 - cgroup cgroup rw,cpu,cpuacct\n");
  root.Write("proc/self/cgroup", "3:cpuset:/docker/id\n2:cpu,cpuacct:/docker/id/own\n0::/\n");
  root.Write("cg/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  root.Write("cg/cpu,cpuacct/own/cpu.cfs_period_us", "100000\n");
  root.Write("cg/cpu,cpuacct/own/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CpuQuota(root.path()), std::nullopt);
  root.Write("cg/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  EXPECT_EQ(CpuQuota(root.path()), 4);
  root.Write("cg/cpu,cpuacct/own/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(CpuQuota(root.path()), 2);
}

}  // namespace
}  // namespace tensorkeep::base
