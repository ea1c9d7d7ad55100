#include "master/runtime/script_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "master/resume/script_runs.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::SizeIs;

// Format 1, as it is on users' disks. Never change it: every later build has to read it.
constexpr const char* kGoldenStages = R"({
 "format_version": 1,
 "checksum": "eb7849da1548fcc5",
 "stages": [
  {
   "spec": {
    "kind": "train",
    "records": "100",
    "batch_size": "8",
    "epochs": "2",
    "batches_per_step": "4",
    "batches_per_task": "16",
    "shuffle": "tasks",
    "all_reduce": true,
    "first_version": "3"
   },
   "stream_run": 5,
   "task_limit": "6",
   "last_version": "9",
   "records": "48",
   "run": "tuesday"
  },
  {
   "spec": {
    "kind": "read",
    "records": "7",
    "batch_size": "1",
    "epochs": "1",
    "batches_per_step": "1",
    "first_version": "9"
   },
   "stream_run": 6,
   "last_version": "9",
   "sums": {
    "auc": {
     "shape": [
      "2"
     ],
     "values": "AAAAAAAA4D8AAAAAAAAIQA=="
    }
   },
   "run": "tuesday"
  }
 ]
}
)";

TEST(ScriptFileTest, FormatOneReadsAsItAlwaysHas) {
  const StageSpec spec = {StageKind::kTrain, 100, 8, 2, 4, 16, "tasks", true, 3};
  ASSERT_OK_AND_ASSIGN(const ScriptRecord record, DecodeScriptRecord(kGoldenStages, Mode::kSync));
  ASSERT_THAT(record, SizeIs(2));
  EXPECT_EQ(record[0].run, "tuesday");
  EXPECT_EQ(ToString(record[0].spec), ToString(spec));
  EXPECT_EQ(record[0].task_limit, 6);
  EXPECT_EQ(record[0].last_version, 9);
  EXPECT_THAT(record[1].sums.at("auc").values, ElementsAre(0.5, 3));
  EXPECT_THAT(DecodeScriptRecord(std::string(kGoldenStages) + " ", Mode::kSync),
              StatusIs(StatusCode::kDataLoss, ""));
  EXPECT_EQ(RunPrefix(record, /*next_run=*/true), "2#");
}

constexpr const char* kGoldenStagesOfFormat2 = R"({
 "format_version": 2,
 "checksum": "27a93f55186abbe4",
 "stages": [
  {
   "spec": {
    "kind": "once",
    "records": "1",
    "batch_size": "1",
    "epochs": "1",
    "batches_per_step": "1",
    "shuffle": "none",
    "data": "x",
    "first_workers": 3
   },
   "stream_run": 1,
   "last_version": "0",
   "records": "7",
   "run": "a",
   "ends_run": true
  }
 ]
}
)";

TEST(ScriptFileTest, FormatTwoReadsAndIsWrittenAsItAlwaysHasBeen) {
  ASSERT_OK_AND_ASSIGN(const ScriptRecord record,
                       DecodeScriptRecord(kGoldenStagesOfFormat2, Mode::kSync));
  ASSERT_THAT(record, SizeIs(1));
  EXPECT_EQ(record[0].spec.data, "x");
  EXPECT_EQ(record[0].spec.first_workers, 3);
  EXPECT_EQ(record[0].records, 7);
  EXPECT_TRUE(record[0].ends_run);
  EXPECT_EQ(EncodeScriptRecord(record).value(), kGoldenStagesOfFormat2);
}

TEST(ScriptRunsTest, ContinueStartsARunOnlyAfterOneThatHasFinished) {
  ScriptRecord record = {{.spec = {.first_workers = 1}, .last_version = 3, .run = "2#a"}};
  EXPECT_EQ(RunPrefix(record, /*next_run=*/true), "2#");
  record.back().ends_run = true;
  EXPECT_EQ(RunPrefix(record, /*next_run=*/false), "2#");
  EXPECT_EQ(RunPrefix(record, /*next_run=*/true), "3#");
}

}  // namespace
}  // namespace tensorkeep::master
