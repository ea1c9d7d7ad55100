#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tensorkeep::data {

// One named column of records, with each cell as a file would spell it. A missing value is empty.
class TextColumn {
 public:
  explicit TextColumn(std::string name) : name_(std::move(name)) {}

  const std::string& name() const { return name_; }
  size_t size() const { return starts_.size() - 1; }
  std::string_view text() const { return text_; }  // Of all cells.
  std::string_view operator[](size_t record) const {
    return text().substr(starts_[record], starts_[record + 1] - starts_[record]);
  }

  // Whether it has a float that is too large to tell a whole number from the next.
  bool has_rounded_floats() const { return has_rounded_floats_; }

  void Add(std::string_view cell) {
    text_.append(cell);
    starts_.push_back(text_.size());
  }

  // A float gets the shortest digits that read back as it, and NaN is missing. A whole one gets no
  // exponent, with which it would pass for an id that has been rounded.
  template <class Number>
  void AddNumber(Number number) {
    if constexpr (std::floating_point<Number>) {
      if (std::isnan(number)) return Add({});
      if (std::abs(number) >= 2 / std::numeric_limits<Number>::epsilon()) {
        has_rounded_floats_ = true;
      } else if (number == std::trunc(number)) {
        return AddNumber(static_cast<int64_t>(number));
      }
    }
    std::array<char, 32> digits;
    Add({digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), number).ptr});
  }

 private:
  std::string name_;
  std::string text_;
  std::vector<size_t> starts_ = {0};
  bool has_rounded_floats_ = false;
};

}  // namespace tensorkeep::data
