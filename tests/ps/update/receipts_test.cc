#include "ps/update/receipts.h"

#include "tests/support/status_matchers.h"

namespace tensorkeep::ps {
namespace {

using absl::StatusCode;

TEST(Receipts, OfTheOldestLeasesAreForgottenAndNotMistakenForNone) {
  LeaseReceipts receipts;
  EXPECT_THAT(receipts.CheckReached({LeasedStream(0), 1}), StatusIs(StatusCode::kOutOfRange, ""));
  for (uint64_t lease = 0; lease < 2 * kKeptReceipts; ++lease) {
    receipts.Add({StreamPosition{LeasedStream(lease), 1}});
  }
  EXPECT_THAT(receipts.CheckReached({LeasedStream(0), 1}),
              StatusIs(StatusCode::kFailedPrecondition, "cannot tell"));
  EXPECT_OK(receipts.CheckReached({LeasedStream(kKeptReceipts), 1}));
  EXPECT_THAT(receipts.CheckReached({LeasedStream(kKeptReceipts), 2}),
              StatusIs(StatusCode::kOutOfRange, "has ended"));
}

TEST(Receipts, OfTheLastTwoStepsAllStay) {
  constexpr int32_t kSlots = 2 * kKeptReceipts;
  SlotReceipts receipts;
  for (Version step = 0; step < 3; ++step) {
    for (int32_t slot = 0; slot < kSlots; ++slot) receipts.Add({StepSlot{step, slot, kSlots}, 1});
  }
  EXPECT_EQ(receipts.FromStep(0).size(), 2 * kSlots);
}

TEST(Receipts, SurviveBeingCarriedToTheNextSegment) {
  SlotReceipts before;
  before.Restore({.first_step = 4});
  before.Add({StepSlot{5}, 11});
  std::vector<checkpoint::LogRecord> carried;
  before.Carry(carried);

  SlotReceipts after;
  after.Restore(std::get<checkpoint::KeptReceipts>(carried.at(0)));
  EXPECT_OK(after.CheckRepeat({StepSlot{5}, 11}));
  EXPECT_THAT(after.CheckRepeat({StepSlot{5}, 12}), StatusIs(StatusCode::kAlreadyExists, "step 5"));
  EXPECT_THAT(after.CheckRepeat({StepSlot{4}, 12}), StatusIs(StatusCode::kAlreadyExists, "step 4"));
  EXPECT_THAT(after.CheckRepeat({StepSlot{3}, 12}),
              StatusIs(StatusCode::kFailedPrecondition, "cannot tell"));
}

}  // namespace
}  // namespace tensorkeep::ps
