#pragma once

#include <absl/time/civil_time.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "core/read_options.h"

// Dates and times, as programs and people spell them.
namespace tensorkeep::data {

struct Time {
  // In UTC if the text has a zone. Seconds are dropped, as spreadsheets drop them. A time without
  // a date is on a spreadsheet's day 0.
  absl::CivilMinute minute;
  std::optional<DateOrder> proves;  // As 25/03/2024 does.
  bool depends_on_order = false;    // As 04/03/2024 does.
  // The first and the last number of a date such as 24-03-06, whose year may be either.
  std::optional<std::pair<uint8_t, uint8_t>> short_ends;
};

// Reads a date, a time of day, or both: "2024-03-04T09:30:00Z", "4/3/24 9:30 PM", "4 Mar 2024".
std::optional<Time> ParseTime(std::string_view cell, DateOrder order);

// Reads a spreadsheet's serial day, a date such as 20240304 or 14102109, or Unix time in seconds or
// their thousandths, millionths or billionths, whichever the magnitude says. Any number gives some
// time.
absl::CivilMinute TimeOfNumber(double number);

// Whether that is a time of day, or in the years 1905 to 2100.
bool MayBeTime(double number);

// Whether a number that is read as Unix time may also be a date and a clock, as 2024030617 may.
bool MayBeDateAndClock(double number);

// Whether the number is Unix time for a moment from 1990 to 2039.
bool IsRecentUnixTime(double number);

}  // namespace tensorkeep::data
