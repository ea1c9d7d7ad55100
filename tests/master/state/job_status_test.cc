#include "master/state/job_status.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "master/runtime/status_file.h"
#include "tests/master/state/job_status_fixture.h"

namespace tensorkeep::master {
namespace {

using enum ConditionType;
using ::testing::ElementsAre;

// Each as "Type/Reason", with "not " before one that no longer holds.
std::vector<std::string> Listed(const JobStatus& status) {
  std::vector<std::string> list;
  list.reserve(status.conditions.size());
  for (const Condition& condition : status.conditions) {
    list.push_back(absl::StrCat(condition.holds ? "" : "not ", ConditionName(condition.type), "/",
                                condition.reason));
  }
  return list;
}

TEST(JobStatusTest, RunningAndRestartingExcludeEachOther) {
  JobStatus status = RunningJob();
  status.Set(kRestarting, "ShardLost", "", Second(2));
  EXPECT_THAT(Listed(status), ElementsAre("Created/JobCreated", "Restarting/ShardLost"));
  status.Set(kRunning, "JobRunning", "", Second(3));
  EXPECT_THAT(Listed(status), ElementsAre("Created/JobCreated", "Running/JobRunning"));
  EXPECT_EQ(status.conditions.back().since, Second(3));
}

TEST(JobStatusTest, ConditionThatStillHoldsKeepsItsTransitionTime) {
  JobStatus status = RunningJob();
  status.Set(kRestarting, "ShardLost", "ps-0", Second(2));
  status.Set(kRestarting, "ShardLost", "ps-0", Second(3));
  EXPECT_EQ(status.conditions.back().updated, Second(2));
  status.Set(kRestarting, "ShardLost", "ps-1", Second(4));
  EXPECT_EQ(status.conditions.back().message, "ps-1");
  EXPECT_EQ(status.conditions.back().updated, Second(4));
  status.Set(kRestarting, "RolledBack", "", Second(5));
  status.Set(kCreated, "JobCreated", "created", Second(6));
  EXPECT_THAT(Listed(status), ElementsAre("Created/JobCreated", "Restarting/RolledBack"));
  EXPECT_EQ(status.conditions.back().updated, Second(5));
  EXPECT_EQ(status.conditions.back().since, Second(2));
}

TEST(JobStatusTest, NothingFollowsSucceededOrFailed) {
  for (const ConditionType end : {kSucceeded, kFailed}) {
    JobStatus status = RunningJob();
    status.Set(end, "End", "", Second(5));
    for (const ConditionType later : {kRunning, kRestarting, kSucceeded, kFailed}) {
      status.Set(later, "Later", "", Second(6));
    }
    EXPECT_THAT(Listed(status), ElementsAre("Created/JobCreated", "not Running/JobRunning",
                                            ConditionName(end) + "/End"));
    EXPECT_EQ(status.conditions[1].since, Second(5));
    EXPECT_EQ(status.start_time, Second(0));
    EXPECT_EQ(status.completion_time, Second(5));
  }
}

TEST(JobStatusTest, KeepsTheNewestEvents) {
  JobStatus status;
  for (int i = 0; i < 205; ++i) status.Add({Second(i)});
  EXPECT_EQ(status.events.size(), JobStatus::kMaxEvents);
  EXPECT_EQ(status.events.front().time, Second(5));
}

TEST(JobStatusTest, LostMasterLeavesNoNodeAndTheJobRestarting) {
  JobStatus status = RunningJob();
  status.NoteMasterGone(Second(9));
  EXPECT_THAT(Listed(status), ElementsAre("Created/JobCreated", "Restarting/MasterLost"));
  for (const NodeStatus& node : status.nodes) {
    EXPECT_EQ(node.pid, std::nullopt);
    EXPECT_EQ(node.state, node.node.role == launcher::Role::kWorker ? NodeState::kSucceeded
                                                                    : NodeState::kFailed);
  }
  EXPECT_EQ(status.address, "");
  EXPECT_EQ(status.counts[launcher::Role::kShard].active, 0);
  EXPECT_EQ(status.counts[launcher::Role::kShard].failed, 3);

  const std::string once = EncodeStatus(status);
  status.NoteMasterGone(Second(10));
  EXPECT_EQ(EncodeStatus(status), once);
}

TEST(JobStatusTest, MasterThatSaidWhyItWentIsNotLost) {
  JobStatus preempted = RunningJob();
  preempted.Set(kRestarting, "Preempted", "", Second(5));
  preempted.NoteMasterGone(Second(9));
  EXPECT_EQ(Listed(preempted).back(), "Restarting/Preempted");

  JobStatus done = RunningJob();
  done.Set(kSucceeded, "JobSucceeded", "", Second(5));
  done.NoteMasterGone(Second(9));
  EXPECT_EQ(done.state(), kSucceeded);
  EXPECT_EQ(done.counts[launcher::Role::kMaster].succeeded, 1);
}

}  // namespace
}  // namespace tensorkeep::master
