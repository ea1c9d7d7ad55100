#pragma once

#include <absl/container/flat_hash_map.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/read/format.h"
#include "tensorkeep/status.h"

// Learns what a column's numbers are like, and how to turn quantities of any magnitude into
// features that gradient descent can use as they are.
namespace tensorkeep::data {

// A running mean and standard deviation, by Welford's method.
class Moments {
 public:
  void Add(double value) {
    const double step = value - mean_;
    mean_ += step / static_cast<double>(++count_);
    squares_ += step * (value - mean_);
  }

  uint64_t count() const { return count_; }
  double mean() const { return mean_; }
  double deviation() const {
    return count_ == 0 ? 0 : std::sqrt(squares_ / static_cast<double>(count_));
  }

 private:
  uint64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

struct Scaling {
  // (value - center) / scale, which beyond ±4 grows only logarithmically, so that an outlier
  // cannot wreck a step.
  float Apply(double value) const;

  double center = 0;
  double scale = 1;
};

// How a table's numeric column becomes features. The bucket lets a linear model fit any curve; the
// scaled value keeps the trend within a bucket.
struct NumericCoding {
  size_t Bucket(double value) const;

  std::vector<double> bounds;      // Ascending. bounds[i] is the least value of bucket i + 1.
  std::optional<Scaling> scaling;  // Absent when the column has only one or two values.
};

// Learns a column's coding in bounded memory. It counts values exactly until there are too many,
// then drops their low bits as needed, so the bounds do not depend on the records' order.
class NumericProfile {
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
class MagnitudeProfile {
 public:
  void Add(double value);

  // Nothing if the values train well as they are.
  std::optional<Scaling> Finish(uint64_t records) const;

 private:
  Moments moments_;
  double largest_ = 0;
  double sum_of_logs_ = 0;
};

// Watches the points and commas in one file's numbers. Both are read as decimal marks, which is
// right unless one of them groups thousands; Check() refuses a column in which it might.
class DecimalMarks {
 public:
  void Add(std::string_view number, const Place& place);

  // Takes on what another column proves about the file.
  void Merge(const DecimalMarks& column);

  // `file` has merged all of the file's numeric columns.
  absl::Status Check(const DecimalMarks& file, std::string_view separator) const;

 private:
  struct Mark {
    bool seen() const { return !example.empty(); }

    std::string example;
    std::string place;
    bool surely_decimal = false;  // Unlike 1,234, some number could not be a grouped one.
  };

  Mark point_;
  Mark comma_;
  bool has_whole_numbers_ = false;
};

}  // namespace tensorkeep::data
