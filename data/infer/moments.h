#pragma once

#include <cmath>
#include <cstdint>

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

}  // namespace tensorkeep::data
