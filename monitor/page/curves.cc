#include "monitor/page/curves.h"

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

namespace {

// Long against the heartbeats that bring the version, whose rhythm would otherwise show.
constexpr absl::Duration kThroughputInterval = absl::Seconds(2);

}  // namespace

void ModelCurves::Add(const metrics::MetricsEntry& entry) {
  if (!entry.evaluation) return loss.Add(entry.version, static_cast<float>(entry.loss));
  for (const auto& [tag, value] : entry.Scalars()) {
    const std::string name = tag.substr(tag.find('/') + 1);
    if (metrics.size() < kMaxMetrics || metrics.contains(name)) {
      metrics[name].Add(entry.version, value);
    } else {
      has_more_metrics = true;
    }
  }
}

void Throughput::Observe(absl::Time time, int64_t records, Version version) {
  if (start_ && time >= start_->time && records >= start_->records && version >= start_->version) {
    if (time - start_->time < kThroughputInterval) return;
    const auto add = [&](Curve& curve, int64_t before, int64_t now) {
      const double growth = static_cast<double>(now) - static_cast<double>(before);
      curve.Add(absl::ToUnixSeconds(time),
                static_cast<float>(growth / absl::ToDoubleSeconds(time - start_->time)));
    };
    add(records_, start_->records, records);
    add(versions_, start_->version, version);
  }
  start_ = {time, records, version};
}

void Throughput::Interrupt(absl::Time time) {
  start_.reset();
  if (versions_.empty()) return;
  records_.Add(absl::ToUnixSeconds(time), 0);
  versions_.Add(absl::ToUnixSeconds(time), 0);
}

}  // namespace tensorkeep::monitor
