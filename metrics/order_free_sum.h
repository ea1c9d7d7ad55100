#pragma once

#include <absl/numeric/int128.h>

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace tensorkeep::metrics {

// A sum of non-negative terms whose bits do not depend on the order of the additions. Each term is
// cut to 32 significant bits and added, as an integer, to the bin for its magnitude.
class OrderFreeSum {
 public:
  // Takes what AppendTo wrote off the front of `in`. Empty if it is malformed.
  static std::optional<OrderFreeSum> Consume(std::string_view& in);
  void AppendTo(std::string& out) const;

  // The range covers the square of any float. A smaller term counts as 0; a larger one, or NaN, as
  // the largest.
  void Add(double term);
  void Merge(const OrderFreeSum& other);

  double Total() const;

 private:
  static constexpr int kBinCount = 20;

  // A term adds less than 2^64 to its bin, so no bin overflows and none carries into the next.
  std::array<absl::uint128, kBinCount> bins_ = {};
};

}  // namespace tensorkeep::metrics
