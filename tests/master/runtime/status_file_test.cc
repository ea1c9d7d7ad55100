#include "master/runtime/status_file.h"

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <string>
#include <thread>

#include "master/state/job_status.h"
#include "tests/master/state/job_status_fixture.h"
#include "tests/support/process.h"
#include "tests/support/scratch_dir.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using enum ConditionType;
using ::testing::HasSubstr;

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
