// Prepared pushes and receipts, through restarts and checkpoints.
#include "core/push_id.h"
#include "tests/ps/logged_job.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;

// The parameter says whether a checkpoint comes before each restart.
class TwoPhasesTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    ASSERT_OK(job_.Start());
    ASSERT_OK(job_.Declare(table_));
  }

  Push Make(Version step, Fingerprint fingerprint) {
    Push push = job_.RandomPush(StepSlot{step}, {table_}, random_).front();
    push.fingerprint = fingerprint;
    return push;
  }

  void Restart() {
    if (GetParam()) {
      ASSERT_OK(job_.Checkpoint());
    }
    const std::string state = job_.State();
    ASSERT_OK(job_.Restart(0));
    ASSERT_EQ(job_.State(), state);
  }

  absl::Status Commit(Version step, Fingerprint fingerprint) {
    return job_[0].pushes().Commit({StepSlot{step}, fingerprint}, Later()).status();
  }

  const TensorSpec table_ = TensorSpec::Table("t", 3, {.learning_rate = 1});
  LoggedJob job_{Mode::kSync, 1};
  std::mt19937_64 random_{1};
};

TEST_P(TwoPhasesTest, APreparedPushSurvivesAndTakesEffectOnceAtItsCommit) {
  const uint64_t empty = job_.Digest();
  ASSERT_OK(job_[0].pushes().Prepare(Make(5, 7)));
  Restart();
  EXPECT_EQ(job_.Digest(), empty);
  ASSERT_OK(Commit(0, 7));
  EXPECT_NE(job_.Digest(), empty);
  Restart();
  EXPECT_OK(Commit(0, 7));
  EXPECT_THAT(Commit(1, 7), StatusIs(StatusCode::kNotFound, "prepared"));
  EXPECT_EQ(job_[0].version(), 1);
}

TEST_P(TwoPhasesTest, AShardRemembersWhichPushTookASlot) {
  const Push first = Make(0, 7);
  ASSERT_OK(job_.Send({first}));
  ASSERT_OK(job_.Send({Make(1, 8)}));
  Restart();
  EXPECT_OK(job_.Send({first}));
  EXPECT_THAT(job_.Send({Make(0, 9)}), StatusIs(StatusCode::kAlreadyExists, "slot 0 of step 0"));
}

TEST_P(TwoPhasesTest, APreparedPushGoesWhenDiscardedOrWhenItsLastSlotIsTaken) {
  ASSERT_OK(job_[0].pushes().Prepare(Make(0, 7)));
  ASSERT_OK(job_[0].pushes().Prepare(Make(1, 8)));
  ASSERT_OK(job_[0].pushes().Prepare(Make(1, 9)));
  ASSERT_OK(job_[0].pushes().Discard({StepSlot{1}, 9}));
  ASSERT_OK(job_.Send({Make(0, 10)}));
  Restart();
  EXPECT_THAT(Commit(1, 7), StatusIs(StatusCode::kNotFound, "prepared"));
  EXPECT_THAT(Commit(1, 9), StatusIs(StatusCode::kNotFound, "prepared"));
  EXPECT_OK(Commit(1, 8));
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutACheckpoint, TwoPhasesTest, testing::Bool());

}  // namespace
}  // namespace tensorkeep::ps
