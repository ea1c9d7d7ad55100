#include "monitor/page/curves.h"

#include <gmock/gmock.h>

#include <cmath>

namespace tensorkeep::monitor {
namespace {

using ::testing::ElementsAre;
using ::testing::FieldsAre;

TEST(CurveTest, AnyNumberOfPointsKeepsItsShapeInBoundedRoom) {
  Curve curve;
  for (int64_t x = 0; x <= 100'000; ++x) curve.Add(x, static_cast<float>(2 * x));
  curve.Add(5, NAN);
  const std::vector<Curve::Point> points = curve.Points();
  EXPECT_LE(points.size(), Curve::kMaxPoints);
  EXPECT_GE(points.size(), Curve::kMaxPoints / 2);
  for (const auto& [x, y] : points) EXPECT_DOUBLE_EQ(y, 2 * x);
  EXPECT_THAT(points.back(), FieldsAre(100'000, 200'000));
}

TEST(ThroughputTest, ACountThatFallsGivesNoNegativeRate) {
  Throughput throughput;
  throughput.Observe(absl::FromUnixSeconds(10), 1000, 10);
  throughput.Observe(absl::FromUnixSeconds(12), 1400, 14);
  throughput.Observe(absl::FromUnixSeconds(14), 100, 1);
  throughput.Observe(absl::FromUnixSeconds(18), 300, 3);
  EXPECT_THAT(throughput.records().Points(), ElementsAre(FieldsAre(12, 200), FieldsAre(18, 50)));
}

}  // namespace
}  // namespace tensorkeep::monitor
