#include "ps/update/async_sequencer.h"
#include "ps/update/sync_sequencer.h"
#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;

TEST(SyncSequencer, OnlyAStepsLastSlotMakesAVersion) {
  SyncSequencer sequencer;
  const Push second{StepSlot{0, 1, 2}};
  const Push first{StepSlot{0, 0, 2}};
  EXPECT_FALSE(sequencer.CheckAdd(second.id, {}).value());
  EXPECT_FALSE(sequencer.Add(second, {}, 0));
  EXPECT_EQ(sequencer.pending_slots(), 1);
  EXPECT_FALSE(sequencer.IsNew(second.receipt(), 0).value());
  EXPECT_TRUE(sequencer.IsNew(first.receipt(), 0).value());

  EXPECT_TRUE(sequencer.CheckAdd(first.id, {}).value());
  EXPECT_TRUE(sequencer.Add(first, {}, 0).value().keeps_previous);
  EXPECT_EQ(sequencer.pending_slots(), 0);
  EXPECT_TRUE(sequencer.IsUsed(first.id, 1));
}

TEST(SyncSequencer, RefusesARivalAndASlotCountThatDiffers) {
  SyncSequencer sequencer;
  sequencer.Add({.id = StepSlot{0, 0, 2}, .fingerprint = 7}, {}, 0);
  EXPECT_THAT(sequencer.IsNew({StepSlot{0, 0, 2}, 8}, 0),
              StatusIs(StatusCode::kAlreadyExists, "slot 0"));
  EXPECT_THAT(sequencer.CheckAdd(StepSlot{0, 1, 3}, {}),
              StatusIs(StatusCode::kFailedPrecondition, "an earlier push said 2"));
  EXPECT_EQ(sequencer.TakenStep(StepSlot{0, 0, 2}, 0), 0);
  EXPECT_EQ(sequencer.TakenStep(StepSlot{0, 1, 2}, 0), -1);
}

TEST(SyncSequencer, CarriesThePendingSlotsAndTheirReceipts) {
  SyncSequencer sequencer;
  sequencer.Add({.id = StepSlot{3, 0, 2}, .fingerprint = 7}, {}, 3);
  std::vector<checkpoint::LogRecord> carried;
  sequencer.Carry(carried);
  ASSERT_EQ(carried.size(), 2);
  EXPECT_EQ(std::get<checkpoint::KeptReceipts>(carried[0]).receipts.size(), 1);
  EXPECT_EQ(std::get<Push>(carried[1]).fingerprint, 7);
}

TEST(SyncSequencer, ACutHoldsTheStepsBeforeItsVersion) {
  const SyncSequencer sequencer;
  const Cut cut{.version = 4};
  EXPECT_TRUE(sequencer.BelongsTo(cut, StepSlot{3}));
  EXPECT_FALSE(sequencer.BelongsTo(cut, StepSlot{4}));
  EXPECT_FALSE(sequencer.HasReached(cut, 3));
  EXPECT_TRUE(sequencer.HasReached(cut, 4));
}

class AsyncSequencerTest : public testing::Test {
 protected:
  AsyncSequencerTest() { EXPECT_OK(streams_.Open(7)); }

  LiveModel model_{0, {Mode::kAsync}};
  Journal journal_{model_};
  StreamTable streams_{journal_};
  AsyncSequencer sequencer_{streams_, model_.meter(), /*staleness_modulation=*/true};
};

TEST_F(AsyncSequencerTest, EachPushMakesAVersionAtARateThatItsStalenessDivides) {
  EXPECT_EQ(sequencer_.Add({StreamPosition{7, 1}, 6}, {}, 10).value().rate_divisor, 4);
  EXPECT_EQ(sequencer_.Add({StreamPosition{7, 2}, 99}, {}, 11).value().rate_divisor, 1);
  EXPECT_FALSE(sequencer_.IsNew({StreamPosition{7, 2}}, 12).value());
  EXPECT_TRUE(sequencer_.IsNew({StreamPosition{7, 3}}, 12).value());
  EXPECT_THAT(sequencer_.IsNew({StreamPosition{7, 4}}, 12),
              StatusIs(StatusCode::kFailedPrecondition, "send push 3"));
}

TEST_F(AsyncSequencerTest, ACutHoldsEachStreamUpToItsSequence) {
  const Cut cut{.sequences = {{7, 1}}};
  EXPECT_TRUE(sequencer_.BelongsTo(cut, StreamPosition{7, 1}));
  EXPECT_FALSE(sequencer_.BelongsTo(cut, StreamPosition{7, 2}));
  EXPECT_FALSE(sequencer_.BelongsTo(cut, StreamPosition{8, 1}));
  EXPECT_FALSE(sequencer_.HasReached(cut, 0));
  sequencer_.Add({StreamPosition{7, 1}}, {}, 0);
  EXPECT_TRUE(sequencer_.HasReached(cut, 1));
}

TEST_F(AsyncSequencerTest, AChangeThatTheJournalRefusesDoesNotHappen) {
  journal_.set_suspended(true);
  EXPECT_THAT(streams_.Seal(7), StatusIs(StatusCode::kUnavailable, "the job is ending"));
  EXPECT_FALSE(streams_.HasEnded(7));
  journal_.set_suspended(false);
  model_.Stop();
  EXPECT_THAT(streams_.Seal(7), StatusIs(StatusCode::kUnavailable, "stopping"));
}

}  // namespace
}  // namespace tensorkeep::ps
