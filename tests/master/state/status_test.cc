#include <absl/strings/str_replace.h>

#include <string>
#include <thread>
#include <vector>

#include "master/runtime/status_file.h"
#include "master/state/job_status.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using enum ConditionType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

absl::Time Second(int second) { return absl::FromUnixMillis(1'700'000'000'250 + second * 1000L); }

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

JobStatus RunningJob() {
  JobStatus status = {.version = 12, .address = "127.0.0.1:7070"};
  status.Set(kCreated, "JobCreated", "created", Second(0));
  status.Set(kRunning, "JobRunning", "running", Second(1));
  status.nodes = {{{launcher::Role::kMaster, 0}, NodeState::kRunning, 100},
                  {{launcher::Role::kShard, 0}, NodeState::kStarting, 101, 2},
                  {{launcher::Role::kWorker, 3}, NodeState::kSucceeded}};
  status.counts = {{launcher::Role::kMaster, {1, 0, 0}}, {launcher::Role::kShard, {1, 0, 2}}};
  status.Add({Second(2), /*warning=*/true, "NodeExited", "ps-0 was killed by SIGKILL"});
  return status;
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

// Format 1. Later builds must go on reading it.
constexpr const char* kGoldenStatus =
    R"({"format_version":1,"state":"Failed","version":12,"address":"127.0.0.1:7070","conditions":[)"
    R"({"type":"Created","status":"True","reason":"JobCreated","message":"created",)"
    R"("last_update_time":"2023-11-14T22:13:20.250Z",)"
    R"("last_transition_time":"2023-11-14T22:13:20.250Z"},)"
    R"({"type":"Running","status":"False","reason":"JobRunning","message":"running",)"
    R"("last_update_time":"2023-11-14T22:13:23.250Z",)"
    R"("last_transition_time":"2023-11-14T22:13:23.250Z"},)"
    R"({"type":"Failed","status":"True","reason":"CrashLoop","message":"two\nlines",)"
    R"("last_update_time":"2023-11-14T22:13:23.250Z",)"
    R"("last_transition_time":"2023-11-14T22:13:23.250Z"}],)"
    R"("start_time":"2023-11-14T22:13:20.250Z","completion_time":"2023-11-14T22:13:23.250Z",)"
    R"("replicas":{"master":{"active":1,"succeeded":0,"failed":0},)"
    R"("ps":{"active":1,"succeeded":0,"failed":2},"worker":{"active":0,"succeeded":0,"failed":0}},)"
    R"("nodes":[)"
    R"({"role":"master","id":0,"name":"master-0","state":"Running","pid":100,"restarts":0},)"
    R"({"role":"ps","id":0,"name":"ps-0","state":"Starting","pid":101,"restarts":2},)"
    R"({"role":"worker","id":3,"name":"worker-3","state":"Succeeded","pid":null,"restarts":0}],)"
    R"("events":[{"time":"2023-11-14T22:13:22.250Z","type":"Warning","reason":"NodeExited",)"
    R"("message":"ps-0 was killed by SIGKILL"}]})"
    "\n";

class StatusFileTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::optional<JobStatus>> Read(const std::string& text) {
    dir_.Write("status.json", text);
    return ReadStatus(store_);
  }

  absl::Status ReadEdited(const char* from, const char* to) {
    return Read(absl::StrReplaceAll(kGoldenStatus, {{from, to}})).status();
  }

  ScratchDir dir_;
  checkpoint::CheckpointStore store_{dir_.path()};
};

TEST_F(StatusFileTest, WritesAndReadsTheGoldenFile) {
  JobStatus status = RunningJob();
  status.Set(kFailed, "CrashLoop", "two\nlines", Second(3));
  ASSERT_TRUE(WriteStatus(store_, status).ok());
  EXPECT_EQ(FileContent(dir_.path() / "status.json"), kGoldenStatus);
  EXPECT_EQ(EncodeStatus(Read(kGoldenStatus).value().value_or(JobStatus())) + "\n", kGoldenStatus);
}

TEST_F(StatusFileTest, ReaderNeverSeesPartOfAStatus) {
  ASSERT_TRUE(WriteStatus(store_, RunningJob()).ok());
  const std::jthread writer([this](const std::stop_token& stop) {
    for (size_t round = 0; !stop.stop_requested(); ++round) {
      const JobStatus status = {.address = std::string(round % 3 * 40'000, 'a')};
      EXPECT_TRUE(WriteStatus(store_, status).ok());
    }
  });
  for (int read = 0; read < 200; ++read) ASSERT_EQ(ReadStatus(store_).status(), absl::OkStatus());
}

TEST_F(StatusFileTest, MissingFileIsNoStatus) { EXPECT_FALSE(ReadStatus(store_).value()); }

TEST_F(StatusFileTest, MessagesMayHoldAnyBytes) {
  JobStatus status;
  status.Add({Second(0), /*warning=*/true, "NodeExited", "caf\xe9 \xff"});
  ASSERT_TRUE(WriteStatus(store_, status).ok());
  EXPECT_THAT(EncodeStatus(ReadStatus(store_).value().value_or(JobStatus())),
              HasSubstr("caf\uFFFD \uFFFD"));
}

TEST_F(StatusFileTest, NewerFormatIsRefusedButNewFieldsAreNot) {
  EXPECT_THAT(Read(R"({"format_version":2})"),
              StatusIs(absl::StatusCode::kFailedPrecondition, "has format 2"));
  EXPECT_TRUE(ReadEdited(R"("pid")", R"("host":"a","pid")").ok());
}

TEST_F(StatusFileTest, DamageIsReported) {
  const auto is_damage = StatusIs(absl::StatusCode::kDataLoss, "status.json is damaged");
  for (const char* text : {"", "[]", "{", R"({"format_version":1})"}) {
    EXPECT_THAT(Read(text).status(), is_damage) << text;
  }
  EXPECT_THAT(ReadEdited("Starting", "Dozing"), is_damage);
  EXPECT_THAT(ReadEdited("2023-11", "November"), is_damage);
  for (const char* pid : {"-1", "1e300", "4294967397", R"("101")"}) {
    EXPECT_THAT(ReadEdited("101", pid), is_damage) << pid;
  }
}

}  // namespace
}  // namespace tensorkeep::master
