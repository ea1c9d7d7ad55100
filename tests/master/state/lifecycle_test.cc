#include "master/state/lifecycle.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/master/state/job_state_fixture.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::master {
namespace {

using absl::StatusCode;
using ::testing::_;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::SizeIs;

TEST(LifecycleTest, OnlyTheFirstRequestBeginsAStopAndTheOwnersWins) {
  Lifecycle life(Resumable(Shape(Mode::kSync, 4, 0)));
  Decisions decisions;
  life.Start(0);
  EXPECT_TRUE(life.BeginStop(Stop::kByOwner, decisions));
  EXPECT_FALSE(life.BeginStop(Stop::kPreempted, decisions));
  life.RecordCheckpoint(3, /*logs_spent=*/true);
  life.End(verdict::StopNow{}, 3, decisions);
  EXPECT_EQ(decisions.status().state(), ConditionType::kSuspended);
  EXPECT_THAT(life.outcome().status, StatusIs(StatusCode::kCancelled, "version 3 is saved"));
}

TEST(LifecycleTest, ModelIsCheckedOnceAndOnlyAfterTraining) {
  Lifecycle life({.checks_model = true});
  Decisions decisions;
  life.Start(0);
  life.CheckModelIfDue(decisions);
  EXPECT_FALSE(life.awaits_model_check());
  life.Enter(Phase::kSaving);
  life.CheckModelIfDue(decisions);
  life.CheckModelIfDue(decisions);
  EXPECT_THAT(decisions.TakeActions(), SizeIs(1));
  life.ModelChecked(absl::OutOfRangeError("NaN"), decisions);
  EXPECT_EQ(VerdictOf<verdict::Fail>(decisions).value().reason, "Diverged");
}

TEST(LifecycleTest, RollbackBeyondTheLimitFailsTheJobUnlessItGotFurther) {
  for (const Version reached : {5, 6}) {
    Lifecycle life(Allowing(1, {.past = {.highest_version = 5, .rollbacks = 1}}));
    Decisions decisions;
    life.Start(0);
    life.End(verdict::RollBack{"a log is lost"}, reached, decisions);
    EXPECT_EQ(life.phase(), Phase::kEnded);
    EXPECT_EQ(life.outcome().kind == JobOutcome::Kind::kRollBack, reached == 6);
  }
}

TEST(LifecycleTest, KeepsThePlansEarlierEvaluationsInTheOrderOfVersions) {
  JobShape shape = Shape(Mode::kSync, 40, 1);
  shape.past.evaluations = {{2}, {4}};
  Lifecycle life(shape);
  life.Start(4);
  life.RecordEvaluation({1});
  EXPECT_THAT(life.outcome().evaluations, ElementsAre(FieldsAre(1, _), FieldsAre(2, _)));
}

TEST(DecisionsTest, FirstVerdictStands) {
  Decisions decisions;
  decisions.End(verdict::RollBack{"first"});
  decisions.End(verdict::StopNow{});
  EXPECT_EQ(VerdictOf<verdict::RollBack>(decisions).value().cause, "first");
}

}  // namespace
}  // namespace tensorkeep::master
