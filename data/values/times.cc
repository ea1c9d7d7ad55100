#include "data/values/times.h"

#include <absl/container/inlined_vector.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "data/values/numbers.h"

namespace tensorkeep::data {
namespace {

using namespace std::string_view_literals;

constexpr absl::CivilSecond kSerialDayZero(1899, 12, 30);
constexpr absl::CivilSecond kUnixEpoch(1970, 1, 1);
constexpr double kSecondsInADay = 86'400;

constexpr std::array kMonthNames = {"january"sv,   "february"sv, "march"sv,    "april"sv,
                                    "may"sv,       "june"sv,     "july"sv,     "august"sv,
                                    "september"sv, "october"sv,  "november"sv, "december"sv};
constexpr std::array kWeekdayNames = {"monday"sv, "tuesday"sv,  "wednesday"sv, "thursday"sv,
                                      "friday"sv, "saturday"sv, "sunday"sv};
constexpr std::array kFillerWords = {"t"sv,  "z"sv,  "utc"sv, "gmt"sv, "at"sv,
                                     "of"sv, "st"sv, "nd"sv,  "rd"sv,  "th"sv};
// RFC 2822's zones and Central Europe's, with their hours ahead of UTC.
constexpr std::array<std::pair<std::string_view, int>, 10> kZones = {{{"est", -5},
                                                                      {"edt", -4},
                                                                      {"cst", -6},
                                                                      {"cdt", -5},
                                                                      {"mst", -7},
                                                                      {"mdt", -6},
                                                                      {"pst", -8},
                                                                      {"pdt", -7},
                                                                      {"cet", 1},
                                                                      {"cest", 2}}};

// The place, from 1, of the name that `word` abbreviates. 0 if there is none.
int PlaceOfName(std::string_view word, std::span<const std::string_view> names) {
  const auto found =
      std::ranges::find_if(names, [word](std::string_view name) { return name.starts_with(word); });
  return word.size() < 3 || found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

std::optional<absl::CivilDay> RealDay(int64_t year, int month, int day) {
  const absl::CivilDay made(year, month, day);
  return made.month() == month && made.day() == day ? std::optional(made) : std::nullopt;
}

// Takes a cell apart into the numbers of its date, its month's name, its clock and its zone.
class TimeParser {
 public:
  explicit TimeParser(std::string_view cell) : rest_(cell) {}

  std::optional<Time> Parse(DateOrder order) {
    while (!rest_.empty()) {
      if (!TakePart()) return std::nullopt;
    }
    Time time;
    const bool has_date = !numbers_.empty() || month_ != 0;
    const std::optional<absl::CivilDay> day =
        has_date ? Day(order, time) : absl::CivilDay(kSerialDayZero);
    if (!day || (!has_date && !seconds_)) return std::nullopt;
    time.minute = absl::CivilMinute(absl::CivilSecond(*day) + seconds_.value_or(0));
    return time;
  }

 private:
  struct Number {
    int value = 0;
    size_t digits = 0;
  };

  bool Take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  Number TakeNumber(size_t most_digits = 4) {
    Number number;
    for (; number.digits < most_digits && StartsWithDigit();
         rest_.remove_prefix(1), ++number.digits) {
      number.value = (10 * number.value) + (rest_.front() - '0');
    }
    return number;
  }

  bool StartsWithDigit() const { return !rest_.empty() && IsDigit(rest_.front()); }

  bool TakePart() {
    if (absl::ascii_isalpha(rest_.front())) return TakeWord();
    if (seconds_ && numbers_.size() + (month_ != 0 ? 1 : 0) >= 2 &&
        (rest_.front() == '+' || rest_.front() == '-')) {
      return TakeZone();
    }
    if (!StartsWithDigit()) {
      for (const std::string_view mark : {"-"sv, "/"sv, "."sv, "年"sv, "月"sv, "日"sv}) {
        if (Take(mark)) return !(mark_ = mark).empty();
      }
      return Take(" ") || Take(",") || Take("\u00a0") || Take("\u202f");
    }
    // ISO 8601 may leave the marks out, as in 20240304T093000. A date alone is read as a number.
    const size_t run = rest_.find_first_not_of("0123456789");
    if (run == 8 && numbers_.empty() && (rest_[run] == 'T' || rest_[run] == ' ')) {
      numbers_ = {TakeNumber(), TakeNumber(2), TakeNumber(2)};
      mark_ = "-";
      return true;
    }
    if (std::min(run, rest_.size()) == 6 && numbers_.size() == 3) return TakeClock(TakeNumber(2));
    const Number number = TakeNumber();
    if (number.digits < 4 && Take(":")) return TakeClock(number);
    numbers_.push_back(number);
    return (Take(":") || !StartsWithDigit()) && numbers_.size() <= 3;
  }

  bool TakeWord() {
    const std::string_view letters(rest_.begin(),
                                   std::ranges::find_if_not(rest_, absl::ascii_isalpha));
    rest_.remove_prefix(letters.size());
    const std::string word = absl::AsciiStrToLower(std::string(letters));
    if (word == "am" || word == "pm") {
      constexpr int kHalfADay = 12 * 3600;
      if (!seconds_ || *seconds_ >= kHalfADay + 3600) return false;
      seconds_ = (*seconds_ % kHalfADay) + (word == "pm" ? kHalfADay : 0);
      return true;
    }
    if (const int month = PlaceOfName(word, kMonthNames); month != 0) {
      return std::exchange(month_, month) == 0;
    }
    for (const auto& [zone, hours] : kZones) {
      if (word != zone || !seconds_) continue;
      *seconds_ -= 3600 * hours;
      return true;
    }
    return std::ranges::count(kFillerWords, word) > 0 || PlaceOfName(word, kWeekdayNames) != 0;
  }

  bool TakeClock(Number hour) {
    const Number minute = TakeNumber(2);
    const Number second = Take(":") || StartsWithDigit() ? TakeNumber() : Number{0, 2};
    int rounding = 0;
    if (rest_.size() > 1 && (rest_[0] == '.' || rest_[0] == ',') && IsDigit(rest_[1])) {
      rounding = rest_[1] >= '5' ? 1 : 0;  // As a serial day is rounded.
      for (rest_.remove_prefix(1); StartsWithDigit();) rest_.remove_prefix(1);
    }
    if (seconds_ || hour.digits > 2 || minute.digits != 2 || second.digits != 2) return false;
    seconds_ = (3600 * hour.value) + (60 * minute.value) + second.value + rounding;
    return hour.value < 24 && minute.value < 60 && second.value <= 60;
  }

  bool TakeZone() {
    const int sign = rest_.front() == '+' ? 1 : -1;
    rest_.remove_prefix(1);
    const Number first = TakeNumber();
    const int hours = first.digits == 4 ? first.value / 100 : first.value;
    const int minutes = first.digits == 4 ? first.value % 100 : Take(":") ? TakeNumber().value : 0;
    seconds_ = seconds_.value_or(0) - (sign * 60 * ((60 * hours) + minutes));
    return first.digits > 0 && hours <= 14 && minutes < 60;
  }

  // Two digits are a year from 1969 to 2068, as in POSIX.
  static std::optional<absl::CivilDay> DayIn(Number year, int month, Number day) {
    if ((year.digits != 2 && year.digits != 4) || day.digits > 2) return std::nullopt;
    const int century = year.digits == 4 ? 0 : year.value < 69 ? 2000 : 1900;
    return RealDay(century + year.value, month, day.value);
  }

  std::optional<absl::CivilDay> Day(DateOrder order, Time& time) const {
    if (numbers_.size() != (month_ != 0 ? 2 : 3)) return std::nullopt;
    const Number first = numbers_.front();
    const Number second = numbers_[1];
    const Number last = numbers_.back();
    if (month_ != 0) {
      return first.digits == 4 ? DayIn(first, month_, last) : DayIn(last, month_, first);
    }
    // Neither the list 1 2 30 nor the version 1.2.30 is a date.
    const bool is_padded = first.digits + second.digits + last.digits >= 6;
    if (mark_.empty() || (mark_ == "." && !is_padded) || second.digits > 2) return std::nullopt;
    if (first.digits == 4) return DayIn(first, second.value, last);
    if (first.digits == 2 && last.digits == 2) time.short_ends.emplace(first.value, last.value);
    if (first.value > 12) time.proves = DateOrder::kDayFirst;
    if (second.value > 12) time.proves = DateOrder::kMonthFirst;
    time.depends_on_order = !time.proves && first.value != second.value;
    return time.proves.value_or(order) == DateOrder::kDayFirst ? DayIn(last, second.value, first)
                                                               : DayIn(last, first.value, second);
  }

  std::string_view rest_;
  absl::InlinedVector<Number, 4> numbers_;  // Of the date.
  std::string_view mark_;                   // The last one that has parted them.
  int month_ = 0;                           // If it is named.
  std::optional<int> seconds_;              // Since the day began.
};

double UnixSeconds(double number) {
  constexpr double kLeastOfAFinerUnit = 1e11;
  for (int unit = 0; unit < 3 && std::abs(number) >= kLeastOfAFinerUnit; ++unit) number /= 1000;
  return number;
}

absl::CivilMinute After(absl::CivilSecond start, double seconds) {
  constexpr double kFarthest = 1e12;
  return absl::CivilMinute(start + std::llround(std::clamp(seconds, -kFarthest, kFarthest)));
}

// Reads 20240304 and 20240304093000, and 14102109 as 9 o'clock on 21 October 2014.
std::optional<absl::CivilMinute> TimeOfDigits(double number) {
  if ((number >= 1e7 && number < 1.9e7) || (number >= 2.101e7 && number < 4e7)) {
    if (std::fmod(number, 100) >= 24) return std::nullopt;
    number = (2e9 + number) * 1e4;
  }
  const bool has_clock = number > 1e12;
  const double date = has_clock ? std::floor(number / 1e6) : number;
  if (date < 1900'01'01 || date > 2100'12'31 || date != std::floor(date)) return std::nullopt;
  const auto digits = static_cast<int>(date);
  const int clock = has_clock ? static_cast<int>(std::fmod(number, 1e6)) / 100 : 0;
  const std::optional<absl::CivilDay> day =
      RealDay(digits / 10'000, digits / 100 % 100, digits % 100);
  if (!day) return std::nullopt;
  return absl::CivilMinute(*day) + (int64_t{60} * (clock / 100)) + (clock % 100);
}

constexpr double kSerialDayLimit = 100'000;

}  // namespace

std::optional<Time> ParseTime(std::string_view cell, DateOrder order) {
  constexpr size_t kLongest = 64;
  return cell.size() <= kLongest ? TimeParser(cell).Parse(order) : std::nullopt;
}

absl::CivilMinute TimeOfNumber(double number) {
  if (number >= 0 && number < kSerialDayLimit)
    return After(kSerialDayZero, number * kSecondsInADay);
  return TimeOfDigits(number).value_or(After(kUnixEpoch, UnixSeconds(number)));
}

bool MayBeTime(double number) {
  constexpr double kLeastUnixTime = 1e8;  // Smaller numbers are more likely anything else.
  if (number >= 0 && number < 1) return true;
  if (number >= kSerialDayLimit && number < kLeastUnixTime) return TimeOfDigits(number).has_value();
  const int64_t year = TimeOfNumber(number).year();
  return number > 0 && year >= 1905 && year <= 2100;
}

bool MayBeDateAndClock(double number) {
  if (number < 1.9e9 || number >= 1e12) return false;
  const double with_minutes = number < 1e10 ? number * 100 : number;
  return TimeOfDigits(with_minutes * 100) && std::fmod(with_minutes, 10'000) < 2400 &&
         std::fmod(with_minutes, 100) < 60;
}

bool IsRecentUnixTime(double number) {
  constexpr double kStartOf1990 = 631'152'000;
  constexpr double kStartOf2040 = 2'208'988'800;
  const double seconds = UnixSeconds(number);
  return seconds >= kStartOf1990 && seconds < kStartOf2040;
}

}  // namespace tensorkeep::data
