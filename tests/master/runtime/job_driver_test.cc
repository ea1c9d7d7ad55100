#include "master/runtime/job_driver.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <future>
#include <string>
#include <vector>

#include "master/job.h"
#include "ps/service/shard_server.h"
#include "tests/master/service/services_fixture.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;

// Its nodes never do anything, and the one named `refused` cannot start.
class IdleLauncher : public launcher::Launcher {
 public:
  absl::StatusOr<launcher::NodeInfo> Start(launcher::NodeId node, const launcher::NodeCommand&,
                                           ExitHandler on_exit) override {
    if (node == refused) return absl::ResourceExhaustedError("no room");
    calls.push_back("start " + launcher::NodeName(node));
    handlers_[node] = std::move(on_exit);
    return launcher::NodeInfo{node};
  }
  void Terminate(launcher::NodeId node) override { Kill(node); }
  void Kill(launcher::NodeId node) override {
    calls.push_back("kill " + launcher::NodeName(node));
    handlers_.at(node)({.node = node, .signal = SIGKILL});
  }
  void End(std::span<const launcher::NodeId> nodes, absl::Duration) override {
    for (const launcher::NodeId node : nodes) calls.push_back("end " + launcher::NodeName(node));
  }
  std::string LogTail(launcher::NodeId node) const override {
    return "log of " + launcher::NodeName(node);
  }

  std::optional<launcher::NodeId> refused;
  std::vector<std::string> calls;

 private:
  std::map<launcher::NodeId, ExitHandler> handlers_;
};

launcher::NodeCommand NoCommand(const action::StartNode&, const checkpoint::Incarnation&) {
  return {};
}

TEST(JobDriverTest, FailedStartEndsWhatWasStartedWorkersFirst) {
  const ScratchDir dir;
  IdleLauncher launcher;
  launcher.refused = launcher::NodeId{launcher::Role::kWorker, 1};
  std::future<absl::StatusOr<std::unique_ptr<ps::ShardServer>>> shard;
  const auto command = [&](const action::StartNode& start,
                           const checkpoint::Incarnation& incarnation) {
    if (start.node.role == launcher::Role::kShard) {
      shard = std::async(std::launch::async, ps::ShardServer::Start,
                         ps::ShardServerOptions{.settings = incarnation.settings,
                                                .master_address = incarnation.address,
                                                .incarnation = incarnation.id});
    }
    return launcher::NodeCommand();
  };
  const JobResult result =
      RunJob({.description = {.nodes = {.workers = 2}}, .workload = SmallTraining(dir)},
             {launcher, command});
  EXPECT_OK(shard.get());
  EXPECT_THAT(result.outcome.status, StatusIs(StatusCode::kResourceExhausted, "no room"));
  EXPECT_THAT(launcher.calls,
              ElementsAre("start ps-0", "start worker-0", "end worker-0", "end ps-0"));
}

TEST(JobDriverTest, SilenceIsCountedWithoutTheMastersPausesAndComesWithTheLog) {
  IdleLauncher launcher;
  int ticks = 0;  // The master is paused for an hour in each.
  const JobResult result = RunJob(
      {.description = {.nodes = {.workers = 0},
                       .restarts = {.heartbeat_timeout = absl::Milliseconds(400),
                                    .max_restarts = 0}}},
      {.launcher = launcher, .command = NoCommand, .clock = [&] {
         return absl::UnixEpoch() + absl::Hours(launcher.calls.size() == 1 ? ++ticks : ticks);
       }});
  EXPECT_THAT(result.outcome.status, StatusIs(StatusCode::kAborted, "ps-0 sent no heartbeat"));
  EXPECT_EQ(result.log_tail, "log of ps-0");
  // A pause counts as a quarter of the timeout, and the first heartbeat gets 3 s more.
  EXPECT_EQ(ticks, 34);
}

}  // namespace
}  // namespace tensorkeep::master
