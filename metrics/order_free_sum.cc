#include "metrics/order_free_sum.h"

#include <cmath>
#include <cstdint>

#include "base/varint.h"

namespace tensorkeep::metrics {
namespace {

// Bin b counts units of 2^(kLowestExponent + kBinBits * b).
constexpr int kLowestExponent = -352;
constexpr int kBinBits = 32;
constexpr int kTermBits = 32;
constexpr double kSmallestTerm = 0x1p-320;
constexpr double kLargestTerm = 0x1p300;

}  // namespace

std::optional<OrderFreeSum> OrderFreeSum::Consume(std::string_view& in) {
  OrderFreeSum sum;
  for (absl::uint128& bin : sum.bins_) {
    const std::optional<uint64_t> high = base::ConsumeVarint(in);
    const std::optional<uint64_t> low = base::ConsumeVarint(in);
    if (!high || !low) return std::nullopt;
    bin = absl::MakeUint128(*high, *low);
  }
  return sum;
}

void OrderFreeSum::AppendTo(std::string& out) const {
  for (const absl::uint128 bin : bins_) {
    base::AppendVarint(absl::Uint128High64(bin), out);
    base::AppendVarint(absl::Uint128Low64(bin), out);
  }
}

void OrderFreeSum::Add(double term) {
  if (term < kSmallestTerm) return;
  int exponent = 0;
  const double fraction = std::frexp(std::fmin(term, kLargestTerm), &exponent);
  const auto significand = static_cast<uint64_t>(std::ldexp(fraction, kTermBits));
  const int position = exponent - kTermBits - kLowestExponent;
  bins_[position / kBinBits] += significand << (position % kBinBits);
}

void OrderFreeSum::Merge(const OrderFreeSum& other) {
  for (int bin = 0; bin < kBinCount; ++bin) bins_[bin] += other.bins_[bin];
}

double OrderFreeSum::Total() const {
  double total = 0;
  for (int bin = 0; bin < kBinCount; ++bin) {
    total += std::ldexp(static_cast<double>(bins_[bin]), kLowestExponent + (kBinBits * bin));
  }
  return total;
}

}  // namespace tensorkeep::metrics
