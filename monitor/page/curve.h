#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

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

}  // namespace tensorkeep::monitor
