#include "data/infer/notation.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/values/numbers.h"
#include "data/values/words.h"

namespace tensorkeep::data {
namespace {

constexpr size_t kTellingFloats = 20;

}  // namespace

void Sighting::Note(std::string_view cell, const Place& place) {
  if (!seen()) text = absl::StrCat(place.ToString(), ": ", base::Quote(cell));
}

void DateOrders::Add(const Time& time, std::string_view cell, const Place& place) {
  if (time.depends_on_order) either_.Note(cell, place);
  if (time.proves)
    (time.proves == DateOrder::kDayFirst ? day_first_ : month_first_).Note(cell, place);
  if (!time.short_ends) return;
  short_year_.Note(cell, place);
  firsts_.set(time.short_ends->first);
  lasts_.set(time.short_ends->second);
}

void DateOrders::Add(double number, std::string_view cell, const Place& place) {
  has_other_numbers_ = has_other_numbers_ || !MayBeDateAndClock(number);
  if (!has_other_numbers_) date_and_clock_.Note(cell, place);
}

void DateOrders::Merge(const DateOrders& column) {
  const bool years_may_be_days = (column.lasts_ >> 32).none() && !column.lasts_[0];
  if (years_may_be_days && column.lasts_.count() > column.firsts_.count() + 1) {
    short_year_ = column.short_year_;
  }
  if (!column.has_other_numbers_ && column.date_and_clock_.seen()) {
    date_and_clock_ = column.date_and_clock_;
  }
  if (!day_first_.seen()) day_first_ = column.day_first_;
  if (!month_first_.seen()) month_first_ = column.month_first_;
  if (!either_.seen()) either_ = column.either_;
}

absl::StatusOr<DateOrder> DateOrders::Decide(std::optional<DateOrder> given) const {
  if (date_and_clock_.seen()) {
    return BadInput("%s may be Unix time or a date with its clock; write it like 2024-03-25 17:00",
                    date_and_clock_.text);
  }
  if (short_year_.seen() && !given) {
    return BadInput(
        "%s may have its year first; write it like 2024-03-25, or if the year is last, pass "
        "--date-order",
        short_year_.text);
  }
  if (!either_.seen()) return DateOrder::kDayFirst;  // No date depends on it.
  if (day_first_.seen() && month_first_.seen()) {
    return BadInput("%s has its day first, and %s its month; write all dates like 2024-03-25",
                    day_first_.text, month_first_.text);
  }
  if (day_first_.seen()) return DateOrder::kDayFirst;
  if (month_first_.seen()) return DateOrder::kMonthFirst;
  if (given) return *given;
  return BadInput(
      "%s may have its day or its month first, and no date in the file tells; pass --date-order "
      "dmy or --date-order mdy",
      either_.text);
}

void IdNotation::Add(std::string_view cell, const Place& place) {
  constexpr uint64_t kEnoughWords = 64;
  if (others_ > whole_ + kEnoughWords) return;
  const unsigned kinds = KindsIn(cell);
  if (kinds == kDigitByte) {
    ++whole_;
    has_no_decimals_ = true;
    most_digits_ = std::max(most_digits_, cell.size());
    return;
  }
  const bool may_be_number = (kinds & (kSignOrMarkByte | kUnusualByte | kOtherByte)) != 0 &&
                             (kinds & kOtherLetterByte) == 0;
  const std::optional<WholeNumber> number = may_be_number ? ParseWholeNumber(cell) : std::nullopt;
  const bool grouped = may_be_number && MayGroupThousands(cell);
  ++(number || grouped ? whole_ : others_);
  if (grouped && number) zero_group_.Note(cell, place);
  has_no_decimals_ |= grouped && !number;
  if (!number) return;

  constexpr size_t kExactDigitsOfADouble = 15;
  constexpr size_t kTellingDigits = 3;  // R writes 1.2e+07 only for exactly that.
  const size_t digits = number->text.size() - (number->text.starts_with('-') ? 1 : 0);
  if (number->in_float_notation && digits > kExactDigitsOfADouble) too_large_.Note(cell, place);
  if (number->in_float_notation && digits >= 8) {
    AddLongId(ParseNumber(number->text).value_or(0), cell, place);
  }
  if (number->unwritten_zeros == 0) {
    most_digits_ = std::max(most_digits_, digits);
  } else if (number->text.find_last_not_of('0') + 1 >= kTellingDigits &&
             digits > shortened_digits_) {
    shortened_digits_ = digits;
    shortened_ = {};
    shortened_.Note(cell, place);
  }
}

// At least every other one of these would have changed as a float.
void IdNotation::AddLongId(double id, std::string_view cell, const Place& place) {
  if (std::abs(id) <= 0x1p24 || std::abs(id) > 0x1p64) return;
  has_other_long_ids_ |= static_cast<float>(id) != id;
  if (exact_as_floats_.size() < kTellingFloats) exact_as_floats_.insert(id);
  exact_as_float_.Note(cell, place);
}

absl::Status IdNotation::Check(const std::string& column) const {
  if (whole_ <= others_) return absl::OkStatus();
  const bool were_floats = !has_other_long_ids_ && exact_as_floats_.size() == kTellingFloats;
  if (too_large_.seen() || were_floats || shortened_digits_ > most_digits_) {
    return BadInput(
        "%s in column %s is an id that float notation has rounded; save the column as text or as "
        "integers, or train with --ignore %s",
        (too_large_.seen() ? too_large_
         : were_floats     ? exact_as_float_
                           : shortened_)
            .text,
        column, column);
  }
  // A program that writes 7.000 with three decimals does not write 7 too.
  if (!zero_group_.seen() || !has_no_decimals_ || others_ > 0) return absl::OkStatus();
  return BadInput(
      "%s in column %s may have decimals or a thousands separator; save the ids as plain digits",
      zero_group_.text, column);
}

}  // namespace tensorkeep::data
