#include "metrics/recent_metrics.h"

#include <cmath>
#include <utility>

namespace tensorkeep::metrics {

void RecentMetrics::Add(std::span<const float> triples) {
  constexpr float kMaxWeight = 1 << 20;
  for (; triples.size() >= 3; triples = triples.subspan(3)) {
    const double score = triples[0];
    const double label = triples[1];
    const double weight = triples[2];
    if (!std::isfinite(score) || !std::isfinite(label) || !(weight >= 0 && weight <= kMaxWeight)) {
      continue;
    }
    if (newer_.metrics.records() >= window_) {
      older_ = std::exchange(newer_, {MetricsAccumulator(newer_.metrics.objective())});
    }
    newer_.metrics.Add(score, label, weight);
    newer_.scores += weight * score;
    newer_.labels += weight * label;
  }
}

ProgressiveMetrics RecentMetrics::Result() const {
  MetricsAccumulator both = older_.metrics;
  if (!both.Merge(newer_.metrics).ok()) return {};
  const Metrics metrics = both.Result();
  const double labels = older_.labels + newer_.labels;
  return {metrics.records, metrics.auc, metrics.logloss,
          labels > 0 ? std::optional((older_.scores + newer_.scores) / labels) : std::nullopt,
          metrics.rmse};
}

}  // namespace tensorkeep::metrics
