#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "data/read/format.h"
#include "data/values/times.h"
#include "tensorkeep/status.h"

// What one cell cannot tell about its own meaning, and the others of its file may.
namespace tensorkeep::data {

// The first cell of some kind, for a message.
struct Sighting {
  void Note(std::string_view cell, const Place& place);
  bool seen() const { return !text.empty(); }

  std::string text;  // Such as "a.csv, line 7: '04/03/2024'".
};

// Watches the dates in one file.
class DateOrders {
 public:
  void Add(const Time& time, std::string_view cell, const Place& place);
  void Add(double number, std::string_view cell, const Place& place);
  void Merge(const DateOrders& column);

  // Refuses dates that could be read both ways. `given` counts only if the file cannot tell.
  absl::StatusOr<DateOrder> Decide(std::optional<DateOrder> given) const;

 private:
  Sighting day_first_;
  Sighting month_first_;
  Sighting either_;

  // Of dates such as 24-03-06. Years are fewer than days.
  Sighting short_year_;
  std::bitset<100> firsts_;
  std::bitset<100> lasts_;

  Sighting date_and_clock_;  // Such as 2024030617.
  bool has_other_numbers_ = false;
};

// Watches a column of ids in one file.
class IdNotation {
 public:
  void Add(std::string_view cell, const Place& place);

  // Refuses whole numbers that have been rounded, or that may be 1,000 times as large.
  absl::Status Check(const std::string& column) const;

 private:
  void AddLongId(double id, std::string_view cell, const Place& place);

  uint64_t whole_ = 0;
  uint64_t others_ = 0;
  bool has_no_decimals_ = false;  // Some number.
  size_t most_digits_ = 0;        // That any number has spelled out.
  Sighting zero_group_;           // Such as 7.000.
  Sighting too_large_;
  Sighting shortened_;  // The longest that has several digits, and then unwritten zeros.
  size_t shortened_digits_ = 0;

  // Of the ids in float notation that have more bits than a 32-bit float.
  std::set<double> exact_as_floats_;  // The first few.
  Sighting exact_as_float_;
  bool has_other_long_ids_ = false;
};

}  // namespace tensorkeep::data
