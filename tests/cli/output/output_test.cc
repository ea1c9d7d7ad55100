#include <gtest/gtest.h>

#include "cli/output/numbers.h"
#include "cli/output/progress.h"

namespace tensorkeep::cli {
namespace {

TEST(WordingTest, NumbersAreShort) {
  EXPECT_EQ(Grouped(999), "999");
  EXPECT_EQ(Grouped(1'234'567), "1,234,567");
  EXPECT_EQ(Abbreviated(12.34), "12.3");
  EXPECT_EQ(Abbreviated(999'900), "1M");
  EXPECT_EQ(Brief(absl::Milliseconds(3240)), "3.2s");
  EXPECT_EQ(Brief(absl::Seconds(245)), "4m05s");
  EXPECT_EQ(Brief(absl::Minutes(150)), "2h30m");
}

TEST(WordingTest, ProgressBarNeverWraps) {
  const ProgressLine line = {"Training", 0.5, {"loss 0.3", "1M records/s"}};
  EXPECT_EQ(Render(line, std::nullopt), "Training  50%  loss 0.3  1M records/s");
  EXPECT_EQ(Render(line, 40), "Training [####----]  50%  loss 0.3");
  for (int width = 0; width < 200; ++width) EXPECT_LE(std::ssize(Render(line, width)), width);
}

}  // namespace
}  // namespace tensorkeep::cli
