#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "core/model_config.h"
#include "metrics/order_free_sum.h"
#include "metrics/score_histogram.h"
#include "tensorkeep/status.h"

namespace tensorkeep::metrics {

// How good a model's predictions were. A metric is absent if it belongs to the other objective or
// if there were no records. Every value is finite.
struct Metrics {
  int64_t records = 0;
  std::optional<double> auc;  // Also absent unless both classes occurred.
  std::optional<double> logloss;
  std::optional<double> accuracy;  // A probability above 0.5 predicts the positive class.
  std::optional<double> rmse;
  std::map<std::string, double> named;  // A script's own.

  bool operator==(const Metrics&) const = default;
};

// Collects (prediction, label) pairs in bounded memory. The result depends only on the pairs, to
// the last bit: not on their order, nor on how they were split between accumulators and merged.
class MetricsAccumulator {
 public:
  explicit MetricsAccumulator(Objective objective) : objective_(objective) {}

  // INVALID_ARGUMENT unless `bytes` are a whole result of Serialize.
  static absl::StatusOr<MetricsAccumulator> Parse(std::string_view bytes);

  // A few bytes for each distinct score, and never over 2 MiB.
  std::string Serialize() const;

  Objective objective() const { return objective_; }
  int64_t records() const { return static_cast<int64_t>(records_); }

  // Binary: a probability, and a label of 0 or 1. Regression: two finite values in the same unit.
  // Weights have a mean near 1, as they are rounded to multiples of 2^-20.
  void Add(double prediction, double label, double weight = 1);

  // Refuses another objective, and then changes nothing.
  absl::Status Merge(const MetricsAccumulator& other);

  Metrics Result() const;

 private:
  Objective objective_;
  uint64_t records_ = 0;
  uint64_t weight_ = 0;    // Of all records, in whole units so that no order changes the sum.
  uint64_t correct_ = 0;   // The part of that whose class was predicted.
  OrderFreeSum loss_;      // Of log losses, or of squared errors.
  ScoreHistogram scores_;  // Binary only.
};

}  // namespace tensorkeep::metrics
