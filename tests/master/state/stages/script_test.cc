#include "master/state/stages/script.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "core/push_id.h"
#include "job/description.h"
#include "master/runtime/script_file.h"
#include "master/state/job_state.h"
#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr int32_t kExternal = kFirstExternalWorkerId;

StageSpec Train(int64_t batches, bool all_reduce = false) {
  return {.records = batches, .batches_per_step = 2, .all_reduce = all_reduce};
}

StageSpec Read(int64_t batches, Version version = 0) {
  return {.kind = StageKind::kRead, .records = batches, .first_version = version};
}

class ScriptTest : public ::testing::Test {
 protected:
  ScriptTest() {
    shape_.success = job::SuccessPolicy::kAllWorkers;
    shape_.past.workers = 2;
    job_ = Started(shape_);
  }

  // A new master, whose shards are at `version` and whose checkpoint is of `saved`.
  void Restart(Version version, Version saved) {
    shape_.script =
        DecodeScriptRecord(EncodeScriptRecord(job_.script().record()).value(), Mode::kSync).value();
    shape_.start.version = saved;
    job_ = Started(shape_, {.version = version, .shards = {version, version}});
  }

  StageCall Call(int32_t worker) const { return {worker, run_, stage_, spec_}; }

  StageReply Send(const StageRequest& request) {
    actions_ = job_.Handle(request);
    return job_.ReplyTo(request.call).value();
  }

  std::vector<int64_t> Take(int32_t worker, int32_t held = 0) {
    std::vector<int64_t> indices;
    const StageReply reply = Send({Call(worker), {}, held, /*more=*/true, /*wait=*/held == 0});
    indices.reserve(reply.tasks.size());
    for (const StageTask& task : reply.tasks) indices.push_back(task.index);
    return indices;
  }

  StageReply Finish(int32_t worker, int64_t task, const Sums& sums = {}) {
    return Send({Call(worker), StageReport{.task = task, .sums = sums}});
  }

  // Returns the version that it ends at.
  Version RunStage(int32_t worker) {
    for (std::vector<int64_t> held; !(held = Take(worker)).empty();) Finish(worker, held[0]);
    return Send({Call(worker)}).version;
  }

  GroupPlace Join(int32_t worker, int64_t after = 0, std::optional<Version> state = std::nullopt) {
    const GroupRequest request = {Call(worker), after, absl::StrCat("store-", worker), state};
    job_.Handle(request);
    return job_.ReplyTo(request).value_or(GroupPlace());
  }

  JobShape shape_ = Serving();
  JobState job_{shape_};
  std::string run_;
  int32_t stage_ = 0;
  StageSpec spec_;
  Actions actions_;
};

TEST_F(ScriptTest, FirstDeclarationWinsAndAnotherShowsBoth) {
  spec_ = Train(4);
  EXPECT_THAT(Take(0), ElementsAre(0));
  spec_.batch_size = 2;
  EXPECT_THAT(job_.Check(StageRequest{Call(1)}),
              StatusIs(StatusCode::kFailedPrecondition, "batch_size=2"));
  spec_.records = 0;
  EXPECT_THAT(job_.Check(StageRequest{Call(1)}), StatusIs(StatusCode::kInvalidArgument, "records"));
}

TEST_F(ScriptTest, OtherDataIsRefusedAndTheRunKeepsItsFirstWorkerCount) {
  spec_ = Train(8);
  spec_.data = "monday";
  spec_.first_workers = job_.StateOf(run_).first_workers;
  Take(0);
  job_.Handle(event::ScaleRequested{3});
  EXPECT_EQ(job_.StateOf(run_).first_workers, 2);
  EXPECT_EQ(job_.StateOf(run_).workers, 3);
  spec_.data = "tuesday";
  EXPECT_THAT(job_.ReplyTo(Call(1)), StatusIs(StatusCode::kFailedPrecondition, "the data differs"));
}

TEST_F(ScriptTest, ReadingAheadTakesOnlyAWorkersShareOfNewTasks) {
  spec_ = Train(8);
  ASSERT_THAT(Take(0), ElementsAre(0));
  EXPECT_THAT(Take(0, 1), ElementsAre(0));
  ASSERT_THAT(Take(1), ElementsAre(1));
  EXPECT_THAT(Take(0, 1), ElementsAre(0, 2));
  EXPECT_THAT(Take(0, 1), ElementsAre(0, 2));  // A repeated call.
  Kill(job_, WorkerNode(1));
  Finish(0, 0);
  EXPECT_THAT(Take(0, 1),
              ElementsAre(2));  // That one waits for task 1, so must not come before it.
  EXPECT_THAT(Take(2), ElementsAre(1));
}

TEST_F(ScriptTest, SumsCountOnceAndInTheTasksOrder) {
  spec_ = Read(3);
  const auto sum = [](double value) { return Sums{{"x", {{}, {value}}}}; };
  ASSERT_THAT(Take(0), ElementsAre(0));
  ASSERT_THAT(Take(1), ElementsAre(1));
  Finish(1, 1, sum(1e20));
  Finish(1, 1, sum(1e20));
  ASSERT_THAT(Take(1), ElementsAre(2));
  EXPECT_THAT(job_.Check(StageRequest{Call(1), StageReport{2, {}, {{"x", {{2}, {1, 2}}}}}}),
              StatusIs(StatusCode::kInvalidArgument, "shape"));
  Finish(1, 2, sum(-1e20));
  EXPECT_THAT(Finish(0, 0, sum(1)).sums.at("x").values, ElementsAre(0));  // 1 in arrival order.
}

TEST_F(ScriptTest, EarlyStopEndsAfterTheNextStepHoweverFarOthersAre) {
  for (const bool others_run_ahead : {false, true}) {
    job_ = Started(shape_);
    spec_ = Train(100);
    ASSERT_THAT(Take(0), ElementsAre(0));
    for (int64_t task = 1; others_run_ahead && task < 4; ++task) Finish(1, Take(1).at(0));
    Send({.call = Call(0), .held = 1, .stop = true});
    EXPECT_EQ(RunStage(0), 2);
  }
}

TEST_F(ScriptTest, NewMasterKeepsTheStagesThatItsShardsHaveDone) {
  spec_ = Train(8);
  ASSERT_EQ(RunStage(0), 4);
  stage_ = 1;
  spec_ = Read(1, 4);
  RunStage(0);
  Restart(4, 4);
  EXPECT_TRUE(Send({Call(0)}).done);

  Restart(3, 3);  // A rollback.
  EXPECT_THAT(job_.Check(StageRequest{Call(0)}),
              StatusIs(StatusCode::kFailedPrecondition, "unfinished"));
  stage_ = 0;
  spec_ = Train(8);
  EXPECT_THAT(Take(0), ElementsAre(6));
}

TEST_F(ScriptTest, AnotherRunStartsTheStagesAgainButNotUnderRunningWorkers) {
  spec_ = Train(8);
  for (int task = 0; task < 2; ++task) Finish(0, Take(0).at(0));
  run_ = "tuesday";
  spec_.first_version = 1;
  EXPECT_THAT(job_.Check(StageRequest{Call(1)}),
              StatusIs(StatusCode::kFailedPrecondition, "unfinished"));
  Restart(1, 1);
  EXPECT_EQ(RunStage(0), 5);
}

TEST_F(ScriptTest, EarlierRunIsPassedThroughAndNotTrainedAgain) {
  spec_ = Train(4);
  ASSERT_EQ(RunStage(0), 2);
  run_ = "tuesday";
  spec_.first_version = 2;
  ASSERT_THAT(Take(0), ElementsAre(0));
  run_ = "";
  EXPECT_TRUE(Send({Call(1)}).done);
}

TEST_F(ScriptTest, MendedScriptGetsNoSlotOfTheOneThatFailedAtItsFirstStep) {
  spec_ = Train(8);
  Finish(0, Take(0).at(0));
  shape_.new_logs = false;
  Restart(0, 0);
  EXPECT_EQ(job_.outcome().kind, JobOutcome::Kind::kRollBack);
  shape_.new_logs = true;
  Restart(0, 0);
  spec_ = Train(6);
  EXPECT_EQ(RunStage(0), 3);
}

TEST_F(ScriptTest, AsyncStageEndsAtTheVersionThatItsWorkersSaw) {
  shape_.mode = Mode::kAsync;
  job_ = Started(shape_);
  spec_ = Train(1);
  EXPECT_EQ(Send({Call(0), StageReport{.task = Take(0).at(0), .version = 2}}).version, 2);
}

TEST_F(ScriptTest, TaskForOneWorkerMayTakeAsLongAsItNeeds) {
  spec_ = {.kind = StageKind::kOnce, .records = 1};
  Take(0);
  EXPECT_THAT(Ends(Pass(job_, absl::Hours(5))), IsEmpty());
}

TEST_F(ScriptTest, ScriptThatExitsWithTasksLeftFailsTheJob) {
  spec_ = Train(8);
  Take(0);
  Exit(job_, WorkerNode(0));
  Exit(job_, WorkerNode(1));
  EXPECT_THAT(job_.outcome().status, StatusIs(StatusCode::kAborted, "job.stop()"));
}

TEST_F(ScriptTest, ExternalWorkerKeepsItsTasksOnlyWhileItSendsHeartbeats) {
  shape_ = Serving();
  shape_.restarts.task_timeout = absl::Hours(1);
  shape_.restarts.heartbeat_timeout = absl::Seconds(10);
  job_ = Started(shape_);
  spec_ = Train(8);
  ASSERT_THAT(Take(kExternal), ElementsAre(0));
  ASSERT_THAT(Take(kExternal + 1), ElementsAre(1));
  Pass(job_, absl::Seconds(6));
  job_.Handle(event::WorkerHeard{kExternal + 1});
  Finish(kExternal + 1, 1);
  EXPECT_THAT(Take(kExternal + 1), IsEmpty());  // In the next step it could wait for ever.
  Pass(job_, absl::Seconds(6));
  EXPECT_THAT(Take(kExternal + 1), ElementsAre(0));
}

TEST_F(ScriptTest, GroupReformsAroundTheMembersLeftAndTakesTheFurthestState) {
  spec_ = Train(100, /*all_reduce=*/true);
  EXPECT_EQ(Join(1).size, 1);
  EXPECT_EQ(Join(0).generation, 0);
  EXPECT_TRUE(Send({Call(1)}).regroup);
  const GroupPlace leader = Join(1, 1, 0);
  EXPECT_THAT(leader, ::testing::FieldsAre(2, 0, 2, "store-1", 0, 0, false));
  EXPECT_EQ(Join(0).rank, 1);

  ASSERT_THAT(Take(1), ElementsAre(0));
  Kill(job_, WorkerNode(1));
  EXPECT_EQ(Join(2).generation, 0);
  EXPECT_THAT(Join(0, 2, 1), ::testing::FieldsAre(3, 0, 2, "store-0", 0, 1, false));
  EXPECT_THAT(Take(0), ElementsAre(0));
}

TEST_F(ScriptTest, GroupIsSavedOnlyAfterAStepThatAssignedItsState) {
  shape_.checkpoints.every = 2;
  job_ = Started(shape_);
  spec_ = Train(100, /*all_reduce=*/true);
  Join(0);
  const StageRequest next = {Call(0), {}, 0, true, true};
  EXPECT_FALSE(Send(next).tasks.at(0).save);
  Finish(0, 0);
  EXPECT_THAT(job_.CheckMaySave(1), StatusIs(StatusCode::kFailedPrecondition, "all-reduce"));
  EXPECT_TRUE(Send(next).tasks.at(0).save);
  Finish(0, 1);
  EXPECT_THAT(Only<action::TakeCheckpoint>(actions_), SizeIs(1));
  EXPECT_OK(job_.CheckMaySave(2));
  EXPECT_THAT(Take(0), IsEmpty());
  job_.Handle(event::CheckpointFrozen{2});
  EXPECT_THAT(Take(0), ElementsAre(2));
}

TEST_F(ScriptTest, LosingEveryWorkerOfAGroupRollsTheShardsBack) {
  spec_ = Train(100, /*all_reduce=*/true);
  Join(0);
  Finish(0, Take(0).at(0));
  Kill(job_, WorkerNode(0));
  Join(1);
  EXPECT_EQ(job_.outcome().kind, JobOutcome::Kind::kRollBack);
  Restart(1, 0);
  EXPECT_EQ(job_.outcome().kind, JobOutcome::Kind::kRollBack);
}

TEST(ScriptResumeTest, StageThatIsDeclaredAgainKeepsTheStreamsThatItsWorkersHold) {
  const StageSpec spec = {.records = 40};
  for (const auto& [records, stream_run] : {std::pair(40, 3U), {41, 4U}}) {
    Script script({{.spec = spec, .stream_run = 3}}, Mode::kAsync);
    script.Resume({.open = {TaskStream(3, 0)}}, 0);
    ASSERT_EQ(script.active(), nullptr);
    script.Declare({.spec = {.records = records}});
    EXPECT_EQ(script.active()->stream_run, stream_run);
  }
}

}  // namespace
}  // namespace tensorkeep::master
