#include "launcher/memory_watch.h"

#include <csignal>

#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::launcher {
namespace {

TEST(MemoryWatchTest, BlamesASigkillOnMemoryOnlyAfterANewOomKillInEitherCgroupVersion) {
  const NodeExit killed = {.signal = SIGKILL};
  for (const auto& [groups, counters] :
       {std::pair("0::/jobs/one\n", "sys/fs/cgroup/jobs/memory.events"),
        std::pair("5:cpu:/a\n4:memory:/docker/a\n0::/\n",
                  "sys/fs/cgroup/memory/memory.oom_control")}) {
    const ScratchDir root;
    root.Write("proc/self/cgroup", groups);
    root.Write(counters, "oom_kill_disable 0\noom_kill 2\n");
    const MemoryWatch watch(root.path());
    EXPECT_EQ(watch.CauseOf(killed, ""), "");
    root.Write(counters, "oom_kill_disable 0\noom_kill 3\n");
    EXPECT_THAT(watch.CauseOf(killed, ""),
                ::testing::StartsWith("was killed by SIGKILL, probably for lack of memory"));
    EXPECT_EQ(watch.CauseOf({.signal = SIGSEGV}, ""), "");
  }
}

}  // namespace
}  // namespace tensorkeep::launcher
