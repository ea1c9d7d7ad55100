#include "data/infer/numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/text.h"

namespace tensorkeep::data {
namespace {

constexpr double kLinearRange = 4;
constexpr size_t kMaxBins = 1500;
constexpr uint64_t kSignBit = uint64_t{1} << 63;

using Bin = std::pair<uint64_t, uint64_t>;  // Key and count.

// Keys sort as their values do.
uint64_t KeyOf(double value) {
  const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // Adding zero turns -0 into 0.
  return (bits & kSignBit) != 0 ? ~bits : bits | kSignBit;
}

double ValueOf(uint64_t key) {
  return std::bit_cast<double>((key & kSignBit) != 0 ? key ^ kSignBit : ~key);
}

// The records that a bucket should hold. A value common enough to fill buckets by itself (the zeros
// of a mostly empty column) is left out of the sum, so that the others are still told apart.
uint64_t BucketSize(const std::vector<Bin>& bins, uint64_t total) {
  constexpr uint64_t kFewestRecords = 8;
  const auto buckets = static_cast<uint64_t>(std::clamp(std::sqrt(total) / 4, 4.0, 64.0));
  if (bins.size() <= buckets) return 1;
  uint64_t spread = 0;
  for (const auto& [key, count] : bins) {
    if (count * buckets < total) spread += count;
  }
  return std::max(spread / buckets, kFewestRecords);
}

constexpr std::string_view kAdvice =
    "save the file with commas between cells, decimal points and no thousands separators";

bool MarkMayGroup(std::string_view number, size_t mark) {
  const size_t first_digit = number.find_first_of("0123456789");
  return first_digit < mark && mark - first_digit <= 3 && number[first_digit] != '0' &&
         number.size() - mark == 4 && number.find_first_of("eE") == std::string_view::npos;
}

}  // namespace

float Scaling::Apply(double value) const {
  const double scaled = (value - center) / scale;
  if (std::abs(scaled) <= kLinearRange) return static_cast<float>(scaled);
  const double excess = std::min(std::abs(scaled) - kLinearRange, 1e9);
  return static_cast<float>(std::copysign(kLinearRange + std::log1p(excess), scaled));
}

size_t NumericCoding::Bucket(double value) const {
  // std::upper_bound, without its mispredicted branches.
  if (bounds.empty()) return 0;
  size_t first = 0;
  for (size_t size = bounds.size(); size > 1; size -= size / 2) {
    first += static_cast<size_t>(bounds[first + (size / 2)] <= value) * (size / 2);
  }
  return first + static_cast<size_t>(bounds[first] <= value);
}

void NumericProfile::Add(double value) {
  moments_.Add(value);
  ++counts_[KeyOf(value) >> dropped_bits_];
  while (counts_.size() > kMaxBins) Coarsen();
}

void NumericProfile::Coarsen() {
  absl::flat_hash_map<uint64_t, uint64_t> coarser(counts_.size());
  for (const auto& [key, count] : counts_) coarser[key >> 1] += count;
  counts_ = std::move(coarser);
  ++dropped_bits_;
}

NumericCoding NumericProfile::Finish() const {
  std::vector<Bin> bins(counts_.begin(), counts_.end());
  std::ranges::sort(bins);
  const uint64_t bucket_size = BucketSize(bins, moments_.count());
  NumericCoding coding;
  uint64_t filled = 0;
  for (const auto& [key, count] : bins) {
    if (filled >= bucket_size || (filled > 0 && count >= bucket_size)) {
      coding.bounds.push_back(ValueOf(key << dropped_bits_));
      filled = 0;
    }
    filled += count;
  }
  if (bins.size() > 2 && moments_.deviation() > 0) {
    coding.scaling = Scaling{.center = moments_.mean(), .scale = moments_.deviation()};
  }
  return coding;
}

void MagnitudeProfile::Add(double value) {
  moments_.Add(value);
  largest_ = std::max(largest_, std::abs(value));
  if (value != 1) sum_of_logs_ += std::log(std::abs(value));
}

std::optional<Scaling> MagnitudeProfile::Finish(uint64_t records) const {
  const double mean = moments_.mean();
  const double deviation = moments_.deviation();
  // A year, say. Centering would change the meaning of an absent feature, but this never is.
  if (moments_.count() == records && deviation > 0 && std::abs(mean) > kLinearRange * deviation) {
    return Scaling{.center = mean, .scale = deviation};
  }
  // A few small values are no sign of a small unit: they may be a rare word's tf-idf weights.
  const bool tiny = largest_ < 0.02 && moments_.count() >= 16;
  if (largest_ <= kLinearRange && !tiny) return std::nullopt;
  // Under a heavy tail the root mean square reflects only the outliers.
  const double geometric_mean = std::exp(sum_of_logs_ / static_cast<double>(moments_.count()));
  const double scale = std::min(std::hypot(mean, deviation), kLinearRange * geometric_mean);
  return scale > 0 ? std::optional(Scaling{.scale = scale}) : std::nullopt;
}

void DecimalMarks::Add(std::string_view number, const Place& place) {
  const auto found = std::ranges::find_if(number, [](char c) { return c == '.' || c == ','; });
  if (found == number.end()) {
    has_whole_numbers_ = true;
    return;
  }
  Mark& mark = *found == '.' ? point_ : comma_;
  if (!mark.seen()) mark = {.example = base::Quote(number), .place = place.ToString()};
  mark.surely_decimal =
      mark.surely_decimal || !MarkMayGroup(number, static_cast<size_t>(found - number.begin()));
}

void DecimalMarks::Merge(const DecimalMarks& column) {
  point_.surely_decimal |= column.point_.surely_decimal;
  comma_.surely_decimal |= column.comma_.surely_decimal;
}

absl::Status DecimalMarks::Check(const DecimalMarks& file, std::string_view separator) const {
  if (point_.seen() && comma_.seen()) {
    return BadInput("%s: %s has a comma, but its column also has %s, with a point; %s",
                    comma_.place, comma_.example, point_.example, kAdvice);
  }
  const bool commas_are_decimal = file.comma_.surely_decimal && !file.point_.surely_decimal;
  // Semicolons come from countries where points group thousands; with tabs, 17 and 3.888 hint at
  // it.
  const bool points_may_group = separator == ";" || (separator != "," && has_whole_numbers_);
  const bool points_are_decimal =
      !file.comma_.surely_decimal && (file.point_.surely_decimal || !points_may_group);
  const Mark& mark = comma_.seen() ? comma_ : point_;
  if (!mark.seen() || mark.surely_decimal) return absl::OkStatus();
  if (comma_.seen() ? commas_are_decimal : points_are_decimal) return absl::OkStatus();
  return BadInput("%s: %s may have decimals or a thousands separator; %s", mark.place, mark.example,
                  kAdvice);
}

}  // namespace tensorkeep::data
