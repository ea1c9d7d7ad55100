#include "monitor/page/curve.h"

#include <cmath>
#include <utility>

namespace tensorkeep::monitor {

void Curve::Stretch::Add(const Stretch& other) {
  sum.x += other.sum.x;
  sum.y += other.sum.y;
  count += other.count;
}

void Curve::Add(int64_t x, float y) {
  if (x < 0 || !std::isfinite(y)) return;
  const Point point = {static_cast<double>(x), y};
  if (point.x >= last_.x) last_ = point;
  stretches_[x >> width_bits_].Add({point, 1});
  // This leaves room for the last point.
  while (stretches_.size() >= kMaxPoints) {
    const std::map<int64_t, Stretch> narrow = std::exchange(stretches_, {});
    for (const auto& [place, stretch] : narrow) stretches_[place / 2].Add(stretch);
    ++width_bits_;
  }
}

std::vector<Curve::Point> Curve::Points() const {
  std::vector<Point> points;
  points.reserve(stretches_.size() + 1);
  for (const auto& [place, stretch] : stretches_) {
    points.push_back({stretch.sum.x / stretch.count, stretch.sum.y / stretch.count});
  }
  if (points.empty()) return points;
  if (points.back().x >= last_.x) points.pop_back();
  points.push_back(last_);
  return points;
}

}  // namespace tensorkeep::monitor
