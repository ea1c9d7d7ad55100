#include "host/master/node_commands.h"

#include <gmock/gmock.h>

#include "core/worker_environment.h"
#include "host/node/arguments.h"

namespace tensorkeep::host {
namespace {

class NodeCommandsTest : public testing::Test {
 protected:
  launcher::NodeCommand Start(launcher::Role role) const {
    const NodeCommands commands = {job_, "/jobs/made-up", {{kRunVariable, "2#"}}};
    return commands.For({.node = {role, 5}, .rank = 1, .workers = 3}, incarnation_, {});
  }

  ShardArguments Shard() const {
    const std::vector<std::string> words = Start(launcher::Role::kShard).arguments;
    return ParseShardArguments(std::span(words).subspan(1)).value();
  }

  job::Description job_ = {.storage = {.checkpoint_dir = "/mirror", .log_limit = 99}};
  checkpoint::Incarnation incarnation_ = {.origin = checkpoint::RestoreOptions{.version = 40},
                                          .address = "master:1"};
};

TEST_F(NodeCommandsTest, ShardStartsANewLogOnlyUntilClientsAreLetIn) {
  EXPECT_TRUE(Shard().options.new_log);
  incarnation_.state = checkpoint::Incarnation::State::kOpen;
  const ps::ShardServerOptions options = Shard().options;
  EXPECT_FALSE(options.new_log);
  EXPECT_EQ(options.job_dir, "/jobs/made-up");
  EXPECT_EQ(options.restore.value().job_dir, "/jobs/made-up");
  EXPECT_EQ(options.checkpoint_dir, "/mirror");
  EXPECT_EQ(options.log_limit, 99);
}

TEST_F(NodeCommandsTest, ShardOfAJobThatOnlyReadsHasNowhereToWrite) {
  job_.kind = job::Kind::kEvaluate;
  const ps::ShardServerOptions options = Shard().options;
  EXPECT_EQ(options.job_dir, "");
  EXPECT_EQ(options.checkpoint_dir, "");
  EXPECT_EQ(options.durability, Durability::kNone);
}

TEST_F(NodeCommandsTest, OnlyAShardInAPodGivesUpOnItsMaster) {
  EXPECT_EQ(Shard().orphan_seconds, 0);
  job_.nodes.in_pods = true;
  EXPECT_GT(absl::Seconds(Shard().orphan_seconds), job_.restarts.pending_timeout);
}

TEST_F(NodeCommandsTest, ScriptFindsItsJobThroughItsEnvironment) {
  job_.script.words = {"python", "train.py"};
  job_.access.credentials.token = "/token";
  const launcher::NodeCommand command = Start(launcher::Role::kWorker);
  EXPECT_EQ(command.program, "python");
  EXPECT_EQ(command.arguments, std::vector<std::string>{"train.py"});
  EXPECT_EQ(command.environment.at(kAddressVariable), "master:1");
  EXPECT_EQ(command.environment.at(kRankVariable), "1");
  EXPECT_EQ(command.environment.at(kWorkerCountVariable), "3");
  EXPECT_EQ(command.environment.at(kRunVariable), "2#");
  EXPECT_EQ(command.environment.at("TENSORKEEP_TOKEN_FILE"), "/token");
}

}  // namespace
}  // namespace tensorkeep::host
