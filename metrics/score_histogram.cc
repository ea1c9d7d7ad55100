#include "metrics/score_histogram.h"

#include <absl/numeric/int128.h>

#include <algorithm>
#include <bit>

#include "base/varint.h"

namespace tensorkeep::metrics {
namespace {

constexpr uint32_t kKeyOfOne = 2 * std::bit_cast<uint32_t>(0.5F);

// Buckets this wide always fit.
constexpr uint32_t kMaxShift = 15;
static_assert((kKeyOfOne >> kMaxShift) < ScoreHistogram::kMaxBuckets);

// Rises with the probability, because non-negative floats are ordered like their bits.
uint32_t KeyOf(double probability) {
  const auto bits = [](double x) { return std::bit_cast<uint32_t>(static_cast<float>(x)); };
  if (probability <= 0) return 0;  // -0 has its sign bit set.
  return probability <= 0.5 ? bits(probability) : kKeyOfOne - bits(1 - probability);
}

}  // namespace

std::optional<ScoreHistogram> ScoreHistogram::Consume(std::string_view& in, uint64_t weight) {
  const std::optional<uint64_t> shift = base::ConsumeVarint(in, kMaxShift);
  const std::optional<uint64_t> size = base::ConsumeVarint(in, kMaxBuckets);
  const std::optional<uint64_t> zero_bits = base::ConsumeVarint(in, 63);
  if (!shift || !size || !zero_bits) return std::nullopt;
  ScoreHistogram histogram;
  histogram.shift_ = static_cast<uint32_t>(*shift);
  histogram.buckets_.reserve(*size);
  uint32_t key = 0;
  for (uint64_t i = 0; i < *size; ++i) {
    const std::optional<uint64_t> gap = base::ConsumeVarint(in, (kKeyOfOne >> *shift) - key);
    const std::optional<uint64_t> total = base::ConsumeVarint(in, weight >> *zero_bits);
    const std::optional<uint64_t> positives = base::ConsumeVarint(in, total.value_or(0));
    if (!gap || !total || !positives || *total == 0) return std::nullopt;
    key += static_cast<uint32_t>(*gap);
    const Counts counts{.negatives = (*total - *positives) << *zero_bits,
                        .positives = *positives << *zero_bits};
    if (!histogram.buckets_.emplace(key, counts).second) return std::nullopt;
    weight -= *total << *zero_bits;
  }
  if (weight != 0) return std::nullopt;
  return histogram;
}

void ScoreHistogram::AppendTo(std::string& out) const {
  base::AppendVarint(shift_, out);
  base::AppendVarint(buckets_.size(), out);
  // Weights that are all whole then take no more room than counts.
  uint64_t all_bits = uint64_t{1} << 63;
  for (const auto& [key, counts] : buckets_) all_bits |= counts.negatives | counts.positives;
  const int zero_bits = std::countr_zero(all_bits);
  base::AppendVarint(zero_bits, out);
  uint32_t previous = 0;
  for (const auto& [key, counts] : Ascending()) {
    base::AppendVarint(key - std::exchange(previous, key), out);
    base::AppendVarint((counts.negatives + counts.positives) >> zero_bits, out);
    base::AppendVarint(counts.positives >> zero_bits, out);
  }
}

void ScoreHistogram::Add(double probability, bool positive, uint64_t weight) {
  if (weight == 0) return;
  Counts& counts = buckets_[KeyOf(probability) >> shift_];
  (positive ? counts.positives : counts.negatives) += weight;
  WidenToFit();
}

void ScoreHistogram::Merge(const ScoreHistogram& other) {
  if (other.shift_ > shift_) WidenTo(other.shift_);
  Absorb(other.buckets_, other.shift_);
  WidenToFit();
}

std::optional<double> ScoreHistogram::Auc() const {
  Counts seen;
  absl::uint128 half_wins = 0;  // Over all pairs: 2 if the positive scores higher, 1 for a tie.
  for (const auto& [key, counts] : Ascending()) {
    half_wins += absl::uint128(counts.positives) * ((2 * seen.negatives) + counts.negatives);
    seen.negatives += counts.negatives;
    seen.positives += counts.positives;
  }
  const absl::uint128 pairs = absl::uint128(seen.positives) * seen.negatives;
  if (pairs == 0) return std::nullopt;
  return static_cast<double>(half_wins) / static_cast<double>(2 * pairs);
}

void ScoreHistogram::Absorb(const Buckets& buckets, uint32_t shift) {
  for (const auto& [key, counts] : buckets) {
    Counts& sum = buckets_[key >> (shift_ - shift)];
    sum.negatives += counts.negatives;
    sum.positives += counts.positives;
  }
}

void ScoreHistogram::WidenTo(uint32_t shift) {
  const Buckets narrow = std::exchange(buckets_, Buckets(buckets_.size()));
  Absorb(narrow, std::exchange(shift_, shift));
}

void ScoreHistogram::WidenToFit() {
  while (buckets_.size() > kMaxBuckets) WidenTo(shift_ + 1);
}

std::vector<std::pair<uint32_t, ScoreHistogram::Counts>> ScoreHistogram::Ascending() const {
  std::vector<std::pair<uint32_t, Counts>> sorted(buckets_.begin(), buckets_.end());
  std::ranges::sort(sorted, {}, &std::pair<uint32_t, Counts>::first);
  return sorted;
}

}  // namespace tensorkeep::metrics
