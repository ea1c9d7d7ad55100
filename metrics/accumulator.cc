#include "metrics/accumulator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/varint.h"

namespace tensorkeep::metrics {
namespace {

constexpr uint64_t kMaxRecords = INT64_MAX;

constexpr double kUnitsOfWeight = 1 << 20;

// Bounds the log loss of a prediction that is certain and wrong.
constexpr double kLeastLikelihood = 1e-15;

absl::Status Malformed() {
  return absl::InvalidArgumentError(
      "the serialized metrics are malformed; check that all nodes run the same version");
}

}  // namespace

absl::StatusOr<MetricsAccumulator> MetricsAccumulator::Parse(std::string_view bytes) {
  const std::optional<uint64_t> objective =
      base::ConsumeVarint(bytes, static_cast<uint64_t>(Objective::kRegression));
  const std::optional<uint64_t> records = base::ConsumeVarint(bytes, kMaxRecords);
  const std::optional<uint64_t> weight = base::ConsumeVarint(bytes, kMaxRecords);
  const std::optional<OrderFreeSum> loss = OrderFreeSum::Consume(bytes);
  if (!objective || !records || !weight || !loss) return Malformed();

  MetricsAccumulator parsed(static_cast<Objective>(*objective));
  parsed.records_ = *records;
  parsed.weight_ = *weight;
  parsed.loss_ = *loss;
  if (parsed.objective_ == Objective::kBinary) {
    const std::optional<uint64_t> correct = base::ConsumeVarint(bytes, *weight);
    std::optional<ScoreHistogram> scores = ScoreHistogram::Consume(bytes, *weight);
    if (!correct || !scores) return Malformed();
    parsed.correct_ = *correct;
    parsed.scores_ = *std::move(scores);
  }
  if (!bytes.empty()) return Malformed();
  return parsed;
}

std::string MetricsAccumulator::Serialize() const {
  std::string bytes;
  base::AppendVarint(static_cast<uint64_t>(objective_), bytes);
  base::AppendVarint(records_, bytes);
  base::AppendVarint(weight_, bytes);
  loss_.AppendTo(bytes);
  if (objective_ == Objective::kBinary) {
    base::AppendVarint(correct_, bytes);
    scores_.AppendTo(bytes);
  }
  return bytes;
}

void MetricsAccumulator::Add(double prediction, double label, double weight) {
  const auto units = static_cast<uint64_t>(std::llround(weight * kUnitsOfWeight));
  weight = static_cast<double>(units) / kUnitsOfWeight;
  ++records_;
  weight_ += units;
  if (objective_ == Objective::kRegression) {
    loss_.Add(weight * (prediction - label) * (prediction - label));
    return;
  }
  const bool positive = label > 0.5;
  const double probability = std::fmin(std::fmax(prediction, 0.0), 1.0);  // Also of NaN.
  const double likelihood = positive ? probability : 1 - probability;
  loss_.Add(weight * -std::log(std::max(likelihood, kLeastLikelihood)));
  if ((probability > 0.5) == positive) correct_ += units;
  scores_.Add(probability, positive, units);
}

absl::Status MetricsAccumulator::Merge(const MetricsAccumulator& other) {
  if (other.objective_ != objective_) {
    return absl::InvalidArgumentError(absl::StrCat("cannot merge ", ObjectiveName(other.objective_),
                                                   " metrics into ", ObjectiveName(objective_),
                                                   " ones"));
  }
  if (other.records_ > kMaxRecords - records_ || other.weight_ > kMaxRecords - weight_) {
    return absl::InvalidArgumentError("the merged metrics would count too many records");
  }
  records_ += other.records_;
  weight_ += other.weight_;
  correct_ += other.correct_;
  loss_.Merge(other.loss_);
  scores_.Merge(other.scores_);
  return absl::OkStatus();
}

Metrics MetricsAccumulator::Result() const {
  if (weight_ == 0) return {.records = records()};
  const auto units = static_cast<double>(weight_);
  const double mean_loss = loss_.Total() / (units / kUnitsOfWeight);
  if (objective_ == Objective::kRegression) {
    return {.records = records(), .rmse = std::sqrt(mean_loss)};
  }
  return {.records = records(),
          .auc = scores_.Auc(),
          .logloss = mean_loss,
          .accuracy = static_cast<double>(correct_) / units};
}

}  // namespace tensorkeep::metrics
