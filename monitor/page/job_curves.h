#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "metrics/metrics_entry.h"
#include "monitor/page/curve.h"
#include "tensorkeep/version.h"

namespace tensorkeep::monitor {

// How good the model was, by version.
struct ModelCurves {
  static constexpr size_t kMaxMetrics = 16;

  void Add(const metrics::MetricsEntry& entry);

  Curve loss;
  std::map<std::string, Curve> metrics;  // Of evaluations: the first names that came.
  bool has_more_metrics = false;
};

// Records and versions a second, by Unix time.
class Throughput {
 public:
  // Takes the counts so far. Either may fall, as after a rollback or in a script's next stage.
  void Observe(absl::Time time, int64_t records, Version version);
  // The job stands still, and its next counts do not go on from the last.
  void Interrupt(absl::Time time);

  const Curve& records() const { return records_; }
  const Curve& versions() const { return versions_; }

 private:
  struct Counts {
    absl::Time time;
    int64_t records = 0;
    Version version = 0;
  };

  std::optional<Counts> start_;  // Of the interval that is being measured.
  Curve records_;
  Curve versions_;
};

}  // namespace tensorkeep::monitor
