#pragma once

#include <absl/time/time.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "metrics/metrics_entry.h"
#include "tensorkeep/version.h"

namespace tensorkeep::monitor {

// Any number of points, in bounded memory. The x axis is cut into equal stretches, each kept as the
// mean of its points. Their width doubles when there are too many, so the oldest part of a curve
// has as much detail as the newest.
class Curve {
 public:
  static constexpr size_t kMaxPoints = 512;

  struct Point {
    double x = 0;
    double y = 0;
  };

  // In any order. Drops a point whose x is negative, or whose y is not finite.
  void Add(int64_t x, float y);

  bool empty() const { return stretches_.empty(); }
  // By x. The last is the point with the highest x, as it was given.
  std::vector<Point> Points() const;

 private:
  struct Stretch {
    void Add(const Stretch& other);

    Point sum;
    double count = 0;
  };

  int width_bits_ = 0;
  std::map<int64_t, Stretch> stretches_;  // By x >> width_bits_.
  Point last_;
};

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
