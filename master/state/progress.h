#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <deque>
#include <optional>

namespace tensorkeep::master {

struct RecordCount {
  int64_t done = 0;
  int64_t total = 0;
};

// How far a job's tasks have come.
struct Progress {
  RecordCount training;         // Through all epochs.
  int64_t resumed_records = 0;  // The part of `training.done` that the job started with.
  RecordCount evaluation;       // Of the last version.
  int32_t epochs = 0;
  bool endless = false;        // Training has no total and no epochs.
  size_t stage = 0;            // A script's; the other fields are then for that stage alone.
  std::optional<double> loss;  // Per record, over the latest training records.
};

// A mean per record in which older records fade.
class RecentMean {
 public:
  // A record's weight falls by a factor of e with every `horizon` records after it.
  explicit RecentMean(int64_t horizon = 1) : horizon_(static_cast<double>(horizon)) {}

  void Add(double sum, int64_t records);
  std::optional<double> mean() const;

 private:
  double horizon_;
  double sum_ = 0;
  double weight_ = 0;
};

// The speed of a growing count over the last few seconds.
class RateMeter {
 public:
  void Observe(absl::Time now, int64_t count);

  // There is no rate, and so no estimate, while the count has not grown.
  std::optional<double> PerSecond() const;
  std::optional<absl::Duration> TimeToReach(int64_t total) const;

 private:
  struct Sample {
    absl::Time time;
    int64_t count = 0;
  };

  std::deque<Sample> samples_;
};

}  // namespace tensorkeep::master
