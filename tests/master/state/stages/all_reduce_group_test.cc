#include "master/state/stages/all_reduce_group.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

namespace tensorkeep::master {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(AllReduceGroupTest, FormsOnlyWhereAWorkerOrTheShardsHaveTheState) {
  AllReduceGroup group(3);
  group.Join({.call = {.worker = 0}});
  ASSERT_TRUE(group.is_due());
  EXPECT_FALSE(group.Form(4));
  EXPECT_TRUE(group.Form(3));
}

TEST(AllReduceGroupTest, MemberThatKeepsAnotherWaitingIsRemoved) {
  AllReduceGroup group;
  for (const int32_t worker : {0, 1}) group.Join({.call = {.worker = worker}});
  ASSERT_TRUE(group.Form(0));
  EXPECT_THAT(group.Pass(absl::Hours(1), absl::Minutes(1)), IsEmpty());
  group.Join({.call = {.worker = 1}, .after = 1});
  EXPECT_FALSE(group.is_due());
  EXPECT_THAT(group.Pass(absl::Minutes(1), absl::Minutes(1)), ElementsAre(0));
  EXPECT_TRUE(group.is_due());
}

TEST(AllReduceGroupTest, StepThatIsIssuedAgainSavesOnlyIfItDidBefore) {
  AllReduceGroup group;
  group.DecideOnSaving(0, false);
  group.DecideOnSaving(0, true);
  group.StepFinished(0);
  EXPECT_EQ(group.stored_version(), 0);
  group.DecideOnSaving(1, true);
  group.StepFinished(1);
  EXPECT_EQ(group.stored_version(), 2);
}

}  // namespace
}  // namespace tensorkeep::master
