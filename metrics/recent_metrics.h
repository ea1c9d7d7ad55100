#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "core/model_config.h"
#include "metrics/accumulator.h"
#include "tensorkeep/status.h"

namespace tensorkeep::metrics {

// How well the model did on records that it had not yet been trained on.
struct ProgressiveMetrics {
  int64_t records = 0;
  std::optional<double> auc;
  std::optional<double> logloss;
  std::optional<double> calibration;  // The sum of the scores over that of the labels.
  std::optional<double> rmse;
};

inline constexpr std::array<std::pair<const char*, std::optional<double> ProgressiveMetrics::*>, 4>
    kProgressiveMetrics = {{{"auc", &ProgressiveMetrics::auc},
                            {"logloss", &ProgressiveMetrics::logloss},
                            {"calibration", &ProgressiveMetrics::calibration},
                            {"rmse", &ProgressiveMetrics::rmse}}};

// Covers the latest records: from `window` of them up to twice as many.
class RecentMetrics {
 public:
  RecentMetrics(Objective objective, int64_t window)
      : window_(window),
        older_{MetricsAccumulator(objective)},
        newer_{MetricsAccumulator(objective)} {}

  // A score, a label and a weight for each record. Leaves out those that are out of range.
  void Add(std::span<const float> triples);
  ProgressiveMetrics Result() const;

 private:
  struct Bucket {
    MetricsAccumulator metrics;
    double scores = 0;
    double labels = 0;
  };

  int64_t window_;
  Bucket older_;
  Bucket newer_;
};

}  // namespace tensorkeep::metrics
