#include "master/state/nodes/supervised_node.h"

#include <gtest/gtest.h>

#include <csignal>

#include "tests/master/state/job_state_fixture.h"

namespace tensorkeep::master {
namespace {

class SupervisedNodeTest : public ::testing::Test {
 protected:
  // Launches the node, kills it, and puts its successor in its place.
  Departure Crash(int64_t progress) {
    node_.Pass(kAnyBackOff, /*may_idle=*/false, decisions_);
    node_.LaunchIfDue(0, decisions_);
    Departure departure = node_.Exited({.node = node_.id(), .signal = SIGKILL},
                                       {.progress = progress}, counts_, decisions_);
    node_ = node_.Successor(0, departure);
    return departure;
  }

  SupervisedNode node_{{.max_restarts = 2}, ShardNode(0), /*launch=*/0};
  RoleCounts counts_;
  Decisions decisions_;
};

TEST_F(SupervisedNodeTest, FailuresAddUpThroughSuccessorsUntilTheJobProgresses) {
  for (const int64_t progress : {0, 0, 1, 1}) EXPECT_FALSE(Crash(progress).failure);
  EXPECT_EQ(Crash(1).failure.value().reason, "CrashLoop");
  EXPECT_EQ(counts_.failed, 5);
}

TEST_F(SupervisedNodeTest, SecondSuccessorBacksOff) {
  Crash(0);
  Crash(0);
  node_.LaunchIfDue(0, decisions_);
  EXPECT_FALSE(node_.running());
  node_.Pass(kAnyBackOff, /*may_idle=*/false, decisions_);
  node_.LaunchIfDue(0, decisions_);
  EXPECT_TRUE(node_.running());
  EXPECT_EQ(node_.launch(), 2);
}

TEST_F(SupervisedNodeTest, StrandedPodEndsAnInterruptedJobSoonAndAsNoFailure) {
  node_.LaunchIfDue(0, decisions_);
  node_.Started({{.node = node_.id(), .pending = true}}, decisions_);
  node_.Pass(absl::Minutes(1), /*may_idle=*/false, decisions_);
  const JobFacts interrupted = {.stop = Stop::kByOwner};
  EXPECT_FALSE(node_.IsStranded(/*needed=*/true, kWhileTraining));
  EXPECT_FALSE(node_.IsStranded(/*needed=*/false, interrupted));
  EXPECT_TRUE(node_.IsStranded(/*needed=*/true, interrupted));
  EXPECT_TRUE(std::holds_alternative<verdict::StopNow>(node_.StrandedVerdict(interrupted)));
}

}  // namespace
}  // namespace tensorkeep::master
