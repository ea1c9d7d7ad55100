#include "data/infer/decimal_marks.h"

#include <algorithm>

#include "base/text.h"

namespace tensorkeep::data {
namespace {

constexpr std::string_view kAdvice =
    "save the file with commas between cells, decimal points and no thousands separators";

bool MayGroupThousands(std::string_view number, size_t mark) {
  const size_t first_digit = number.find_first_of("0123456789");
  return first_digit < mark && mark - first_digit <= 3 && number[first_digit] != '0' &&
         number.size() - mark == 4 && number.find_first_of("eE") == std::string_view::npos;
}

}  // namespace

void DecimalMarks::Add(std::string_view number, const Place& place) {
  const auto found = std::ranges::find_if(number, [](char c) { return c == '.' || c == ','; });
  if (found == number.end()) {
    has_whole_numbers_ = true;
    return;
  }
  Mark& mark = *found == '.' ? point_ : comma_;
  if (!mark.seen()) mark = {.example = base::Quote(number), .place = place.ToString()};
  mark.surely_decimal = mark.surely_decimal ||
                        !MayGroupThousands(number, static_cast<size_t>(found - number.begin()));
}

void DecimalMarks::Merge(const DecimalMarks& column) {
  point_.surely_decimal |= column.point_.surely_decimal;
  comma_.surely_decimal |= column.comma_.surely_decimal;
}

absl::Status DecimalMarks::Check(const DecimalMarks& file, char separator) const {
  if (point_.seen() && comma_.seen()) {
    return BadInput("%s: %s has a comma, but its column also has %s, with a point; %s",
                    comma_.place, comma_.example, point_.example, kAdvice);
  }
  const bool commas_are_decimal = file.comma_.surely_decimal && !file.point_.surely_decimal;
  // Semicolons come from countries where points group thousands; with tabs, 17 and 3.888 hint at
  // it.
  const bool points_may_group = separator == ';' || (separator != ',' && has_whole_numbers_);
  const bool points_are_decimal =
      !file.comma_.surely_decimal && (file.point_.surely_decimal || !points_may_group);
  const Mark& mark = comma_.seen() ? comma_ : point_;
  if (!mark.seen() || mark.surely_decimal) return absl::OkStatus();
  if (comma_.seen() ? commas_are_decimal : points_are_decimal) return absl::OkStatus();
  return BadInput("%s: %s may have decimals or a thousands separator; %s", mark.place, mark.example,
                  kAdvice);
}

}  // namespace tensorkeep::data
