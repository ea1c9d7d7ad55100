#include "master/state/progress.h"

#include <cmath>

namespace tensorkeep::master {
namespace {

constexpr absl::Duration kRateWindow = absl::Seconds(10);

}  // namespace

void RecentMean::Add(double sum, int64_t records) {
  const double fading = std::exp(-static_cast<double>(records) / horizon_);
  sum_ = sum_ * fading + sum;
  weight_ = weight_ * fading + static_cast<double>(records);
}

std::optional<double> RecentMean::mean() const {
  return weight_ > 0 ? std::optional(sum_ / weight_) : std::nullopt;
}

void RateMeter::Observe(absl::Time now, int64_t count) {
  samples_.push_back({now, count});
  while (samples_.size() > 2 && now - samples_[1].time >= kRateWindow) samples_.pop_front();
}

std::optional<double> RateMeter::PerSecond() const {
  if (samples_.empty()) return std::nullopt;
  const int64_t growth = samples_.back().count - samples_.front().count;
  const double seconds = absl::ToDoubleSeconds(samples_.back().time - samples_.front().time);
  if (growth <= 0 || seconds <= 0) return std::nullopt;
  return static_cast<double>(growth) / seconds;
}

std::optional<absl::Duration> RateMeter::TimeToReach(int64_t total) const {
  const std::optional<double> rate = PerSecond();
  if (!rate) return std::nullopt;
  return absl::Seconds(static_cast<double>(total - samples_.back().count) / *rate);
}

}  // namespace tensorkeep::master
