#include <absl/strings/str_format.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mount.h>

#include <future>

#include "launcher/child_process.h"
#include "tests/chaos/support/checks.h"
#include "tests/support/process.h"

// The chaos checks across a network that fails. Shard 0 is in a namespace of its own, joined by a
// veth pair to one that has everything else, this process included. Both go when the process does,
// and the machine's own interfaces are never touched.
namespace tensorkeep::chaos {
namespace {

using enum launcher::Role;
using enum Harm;
using enum Moment;

constexpr const char* kNearHost = "10.77.0.1";
constexpr const char* kFarHost = "10.77.0.2";

::testing::AssertionResult Ip(const Arguments& arguments) {
  const ScratchDir dir;
  const std::filesystem::path output = dir.path() / "output";
  std::promise<bool> succeeded;
  const auto process = launcher::ChildProcess::Start(
      {"ip", arguments, output, output},
      [&](int code, int signal) { succeeded.set_value(code == 0 && signal == 0); });
  if (!process.ok()) return ::testing::AssertionFailure() << process.status();
  if (succeeded.get_future().get()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << FileContent(output);
}

// Namespaces belong to threads, and new threads inherit them, so this has to come before any other.
class Network : public ::testing::Environment {
 public:
  void SetUp() override {
    // `ip netns` keeps its names under /run, so the test gets its own.
    if (unshare(CLONE_NEWNET | CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", "/run", "tmpfs", 0, nullptr) != 0) {
      return;
    }
    if (!Ip({"netns", "add", "far"})) return;
    ASSERT_TRUE(
        Ip({"link", "add", "near0", "type", "veth", "peer", "name", "far0", "netns", "far"}));
    ASSERT_TRUE(Ip({"address", "add", absl::StrCat(kNearHost, "/24"), "dev", "near0"}));
    ASSERT_TRUE(Ip({"-n", "far", "address", "add", absl::StrCat(kFarHost, "/24"), "dev", "far0"}));
    for (const char* link : {"lo", "near0"}) ASSERT_TRUE(Ip({"link", "set", link, "up"}));
    for (const char* link : {"lo", "far0"})
      ASSERT_TRUE(Ip({"-n", "far", "link", "set", link, "up"}));
    ready_ = true;
  }

  bool ready() const { return ready_; }

 private:
  bool ready_ = false;
};

const Network* const kNetwork =
    static_cast<Network*>(::testing::AddGlobalTestEnvironment(new Network));

class NetworkTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(kNetwork->ready()) << "this needs `ip`, and the right to make namespaces";
    const std::string wrapper = dir_.Write("wrapper", absl::StrFormat(R"(#!/bin/sh
case "$* " in
  *" run-shard"*" --id 0 "* | *" run-shard"*" --id=0 "*) exec ip netns exec far "$@" --listen-host %s ;;
  *) exec "$@" ;;
esac
)",
                                                                      kFarHost));
    std::filesystem::permissions(wrapper, std::filesystem::perms::owner_all);
    flags_ = {"--listen-host", kNearHost, "--insecure", "--node-wrapper", wrapper};
  }

  static Killer CuttingKiller() {
    return {{{{kShard, kShortCut, kMidPush}},
             {{kShard, kShortCut, kCheckpointing}},
             {{kShard, kLongCut, kMidPush}},
             {{kShard, kLongCut, kCheckpointing}},
             {{kShard, kKill, kMidPush}, {kShard, kShortCut, kShardRecovering}},
             {{kShard, kShortCut, kTraining}, {kWorker, kKill, kTraining}},
             {{kMaster, kKill, kMidPush}, {kShard, kLongCut, kMasterRecovering}}},
            40,
            [](bool up) {
              EXPECT_TRUE(Ip({"-n", "far", "link", "set", "far0", up ? "up" : "down"}));
            }};
  }

  ScratchDir dir_;
  Arguments flags_;
};

TEST_F(NetworkTest, SyncJobEndsOnTheUndisturbedDigest) {
  Killer killer = CuttingKiller();
  CheckSyncTraining(killer, {flags_});
}

TEST_F(NetworkTest, AsyncJobTrainsOnEachMinibatchOnce) {
  Killer killer = CuttingKiller();
  CheckAsyncTraining(killer, flags_);
}

TEST_F(NetworkTest, AsyncPushesAreNeitherLostNorDoubled) {
  Killer killer = CuttingKiller();
  CheckAsyncPushes(killer, flags_);
}

}  // namespace
}  // namespace tensorkeep::chaos
