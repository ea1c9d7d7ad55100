#include "metrics/accumulator.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <span>
#include <vector>

#include "tests/support/status_matchers.h"

namespace tensorkeep::metrics {
namespace {

using enum Objective;

struct Scored {
  double prediction;
  double label;
};

MetricsAccumulator Accumulate(Objective objective, const std::vector<Scored>& records) {
  MetricsAccumulator accumulator(objective);
  for (const Scored& record : records) accumulator.Add(record.prediction, record.label);
  return accumulator;
}

// One record in five is a click. The logits are normal, and a click's are one `spread` higher.
std::vector<Scored> Clicks(size_t count, double center, double spread) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> noise;
  std::vector<Scored> records(count);
  for (Scored& record : records) {
    record.label = random() % 5 == 0 ? 1 : 0;
    record.prediction = 1 / (1 + std::exp(-center - (spread * (record.label + noise(random)))));
  }
  return records;
}

// For records without ties.
double ExactAuc(std::vector<Scored> records) {
  std::sort(records.data(), records.data() + records.size(),
            [](const Scored& a, const Scored& b) { return a.prediction < b.prediction; });
  double negatives = 0;
  double wins = 0;
  for (const Scored& record : records) {
    wins += record.label * negatives;
    negatives += 1 - record.label;
  }
  return wins / (negatives * (static_cast<double>(records.size()) - negatives));
}

// Shuffles the records into tasks of very different sizes, and merges the tasks' reports.
MetricsAccumulator MergeInPieces(Objective objective, std::vector<Scored> records, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::ranges::shuffle(records, random);
  std::vector<std::string> reports;
  for (auto first = records.begin(); first != records.end();) {
    const auto last = records.end() - ((records.end() - first) / 10);
    reports.push_back(Accumulate(objective, {first, last}).Serialize());
    first = last;
  }
  std::ranges::shuffle(reports, random);
  MetricsAccumulator merged(objective);
  for (const std::string& report : reports) {
    EXPECT_OK(merged.Merge(MetricsAccumulator::Parse(report).value()));
  }
  return merged;
}

TEST(Accumulator, ScoresBinaryPredictions) {
  const Metrics metrics = Accumulate(kBinary, {{0.1, 0}, {0.4, 1}, {0.45, 0}, {0.8, 1}}).Result();
  EXPECT_EQ(metrics.records, 4);
  EXPECT_EQ(metrics.auc, 0.75);
  EXPECT_EQ(metrics.accuracy, 0.75);
  EXPECT_NEAR(metrics.logloss.value(), -std::log(0.9 * 0.4 * 0.55 * 0.8) / 4, 1e-9);
  EXPECT_EQ(metrics.rmse, std::nullopt);
}

TEST(Accumulator, AWeightCountsAsThatManyRecords) {
  for (const Objective objective : {kBinary, kRegression}) {
    MetricsAccumulator weighted(objective);
    MetricsAccumulator repeated(objective);
    int copies = 0;
    for (const Scored& record : Clicks(100, 0, 1)) {
      copies = (copies + 1) % 4;
      weighted.Add(record.prediction, record.label, copies / 1.5);
      for (int i = 0; i < copies; ++i) repeated.Add(record.prediction, record.label);
    }
    const Metrics got = MetricsAccumulator::Parse(weighted.Serialize()).value().Result();
    EXPECT_EQ(got.records, 100);
    for (const auto metric :
         {&Metrics::auc, &Metrics::logloss, &Metrics::accuracy, &Metrics::rmse}) {
      EXPECT_NEAR((got.*metric).value_or(0), (repeated.Result().*metric).value_or(0), 1e-6);
    }
  }
}

TEST(Accumulator, CountsATieAsHalfAWin) {
  EXPECT_EQ(Accumulate(kBinary, {{0.3, 0}, {0.3, 1}, {0.1, 0}}).Result().auc, 0.75);
}

TEST(Accumulator, OneClassHasNoAuc) {
  for (const double label : {0, 1}) {
    const Metrics metrics = Accumulate(kBinary, {{0.2, label}, {0.7, label}}).Result();
    EXPECT_EQ(metrics.auc, std::nullopt);
    EXPECT_EQ(metrics.accuracy, 0.5);
  }
}

TEST(Accumulator, NoRecordsHaveNoMetrics) {
  EXPECT_EQ(MetricsAccumulator(kBinary).Result(), Metrics());
  EXPECT_EQ(MetricsAccumulator(kRegression).Result(), Metrics());
}

TEST(Accumulator, WildPredictionsGiveFiniteMetrics) {
  constexpr double kInf = std::numeric_limits<double>::infinity();
  const std::vector<Scored> records = {{0, 1},    {-0.0, 1},  {1, 0},
                                       {kInf, 0}, {-kInf, 1}, {std::nan(""), 1}};
  const MetricsAccumulator binary = Accumulate(kBinary, records);
  EXPECT_NEAR(binary.Result().logloss.value(), -std::log(1e-15), 1e-6);
  EXPECT_EQ(binary.Result().auc, 0);
  EXPECT_OK(MetricsAccumulator::Parse(binary.Serialize()));
  EXPECT_TRUE(std::isfinite(Accumulate(kRegression, records).Result().rmse.value()));
}

TEST(Accumulator, RmseIsAccurateInAnyUnit) {
  for (const double unit : {1e-38, 1e-9, 1.0, 1e9, 1e38}) {
    const Metrics metrics = Accumulate(kRegression, {{unit, 0}, {0, 7 * unit}}).Result();
    EXPECT_NEAR(metrics.rmse.value() / unit, 5, 1e-8) << unit;
    EXPECT_EQ(metrics.logloss, std::nullopt);
  }
}

TEST(Accumulator, AucStaysAccurateAndSmallWhereverScoresCrowd) {
  struct Logits {
    double center;
    double spread;
  };
  for (const auto [center, spread] : {Logits{-1, 3}, {-14, 0.05}, {20, 0.5}, {0, 1e-3}}) {
    SCOPED_TRACE(center);
    const std::vector<Scored> records = Clicks(100'000, center, spread);
    const MetricsAccumulator accumulator = Accumulate(kBinary, records);
    EXPECT_NEAR(accumulator.Result().auc.value(), ExactAuc(records), 1e-5);
    EXPECT_LT(accumulator.Serialize().size(), 4 * ScoreHistogram::kMaxBuckets);
  }
}

TEST(Accumulator, ResultDoesNotDependOnOrderOrGrouping) {
  const std::vector<Scored> records = Clicks(80'000, -2, 2);  // More scores than buckets.
  for (const Objective objective : {kBinary, kRegression}) {
    const MetricsAccumulator whole = Accumulate(objective, records);
    for (const uint64_t seed : {1, 2}) {
      const MetricsAccumulator merged = MergeInPieces(objective, records, seed);
      EXPECT_EQ(merged.Result(), whole.Result()) << "seed " << seed;
      EXPECT_TRUE(merged.Serialize() == whole.Serialize()) << "seed " << seed;
    }
  }
}

TEST(Accumulator, MergeRefusesAnotherObjective) {
  MetricsAccumulator binary(kBinary);
  EXPECT_THAT(binary.Merge(Accumulate(kRegression, {{1, 2}})),
              StatusIs(absl::StatusCode::kInvalidArgument, "regression metrics into binary"));
  EXPECT_EQ(binary.records(), 0);
}

TEST(Accumulator, ParseRefusesCutOrExtendedBytes) {
  for (const Objective objective : {kBinary, kRegression}) {
    const std::string bytes = Accumulate(objective, Clicks(20, 0, 1)).Serialize();
    const auto malformed = StatusIs(absl::StatusCode::kInvalidArgument, "malformed");
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_THAT(MetricsAccumulator::Parse(bytes.substr(0, size)), malformed) << size;
    }
    EXPECT_THAT(MetricsAccumulator::Parse(bytes + '\0'), malformed);
  }
}

TEST(Accumulator, DamagedBytesAreRefusedOrGiveMetricsInRange) {
  const std::string intact = Accumulate(kBinary, Clicks(20, 0, 1)).Serialize();
  for (size_t bit = 0; bit < 8 * intact.size(); ++bit) {
    SCOPED_TRACE(bit);
    std::string bytes = intact;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << (bit % 8)));
    const absl::StatusOr<MetricsAccumulator> parsed = MetricsAccumulator::Parse(bytes);
    if (!parsed.ok()) continue;
    const Metrics metrics = parsed->Result();
    EXPECT_GE(metrics.records, 0);
    EXPECT_LE(metrics.auc.value(), 1);
    EXPECT_LE(metrics.accuracy.value(), 1);
    EXPECT_TRUE(std::isfinite(metrics.logloss.value()));
  }
}

}  // namespace
}  // namespace tensorkeep::metrics
