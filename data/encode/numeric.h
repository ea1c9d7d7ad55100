#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "data/infer/moments.h"

// Turns quantities of any magnitude into features that gradient descent can use as they are.
namespace tensorkeep::data {

struct Scaling {
  // (value - center) / scale, which beyond ±4 grows only logarithmically, so that an outlier
  // cannot wreck a step.
  float Apply(double value) const;

  double center = 0;
  double scale = 1;
};

// For a table's column. The bucket lets a linear model fit any curve; the scaled value keeps the
// trend within a bucket.
struct NumericCoding {
  size_t Bucket(double value) const;

  std::vector<double> bounds;      // Ascending. bounds[i] is the least value of bucket i + 1.
  std::optional<Scaling> scaling;  // Absent when the column has only one or two values.
};

// Learns a column's coding in bounded memory. It counts values exactly until there are too many,
// then drops their low bits as needed, so the bounds do not depend on the records' order.
class NumericSurvey {
 public:
  void Add(double value);
  NumericCoding Finish() const;

 private:
  void Coarsen();

  absl::flat_hash_map<uint64_t, uint64_t> counts_;
  int dropped_bits_ = 0;
  Moments moments_;
};

// Learns the scaling of one LIBSVM feature from its nonzero values.
class MagnitudeSurvey {
 public:
  void Add(double value);

  // Nothing if the values train well as they are.
  std::optional<Scaling> Finish(uint64_t records) const;

 private:
  Moments moments_;
  double largest_ = 0;
  double sum_of_logs_ = 0;
};

}  // namespace tensorkeep::data
