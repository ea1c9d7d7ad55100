#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorkeep::metrics {

// Sums the weights of positive and of negative records by score, for the AUC.
//
// A bucket starts as wide as one float step in the score's distance from 0 or from 1, whichever is
// nearer, so scores that crowd at either end stay apart. Whenever more than kMaxBuckets are
// occupied, all buckets double in width. The final width is thus the narrowest that fits the
// scores, in whatever order they came.
class ScoreHistogram {
 public:
  static constexpr size_t kMaxBuckets = size_t{1} << 16;

  // Takes what AppendTo wrote off the front of `in`. Empty if it is malformed, or if it does not
  // have exactly that `weight` in all.
  static std::optional<ScoreHistogram> Consume(std::string_view& in, uint64_t weight);
  void AppendTo(std::string& out) const;

  // `probability` is in [0, 1].
  void Add(double probability, bool positive, uint64_t weight = 1);
  void Merge(const ScoreHistogram& other);

  // Records in one bucket count as tied. Empty unless both classes occurred.
  std::optional<double> Auc() const;

 private:
  struct Counts {
    uint64_t negatives = 0;
    uint64_t positives = 0;
  };
  using Buckets = absl::flat_hash_map<uint32_t, Counts>;

  // Adds buckets that are no wider than this histogram's.
  void Absorb(const Buckets& buckets, uint32_t shift);
  void WidenTo(uint32_t shift);
  void WidenToFit();
  std::vector<std::pair<uint32_t, Counts>> Ascending() const;

  uint32_t shift_ = 0;  // A bucket's key is its scores' key without this many low bits.
  Buckets buckets_;
};

}  // namespace tensorkeep::metrics
