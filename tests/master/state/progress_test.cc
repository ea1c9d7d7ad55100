#include "master/state/progress.h"

#include <gtest/gtest.h>

namespace tensorkeep::master {
namespace {

TEST(ProgressTest, RecentMeanForgetsOldRecords) {
  RecentMean loss(100);
  EXPECT_EQ(loss.mean(), std::nullopt);
  loss.Add(50, 10);
  EXPECT_EQ(loss.mean(), 5);
  for (int i = 0; i < 100; ++i) loss.Add(10, 10);
  EXPECT_NEAR(loss.mean().value(), 1, 1e-3);
}

TEST(ProgressTest, RateFollowsTheLastSeconds) {
  RateMeter meter;
  EXPECT_EQ(meter.PerSecond(), std::nullopt);
  int64_t count = 0;
  for (int second = 0; second < 60; ++second) {
    meter.Observe(absl::FromUnixSeconds(second), count += second < 30 ? 1000 : 10);
  }
  EXPECT_EQ(meter.PerSecond(), 10);
  EXPECT_EQ(meter.TimeToReach(count + 50), absl::Seconds(5));
}

}  // namespace
}  // namespace tensorkeep::master
