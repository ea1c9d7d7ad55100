#include "data/infer/survey.h"

#include <algorithm>
#include <cmath>

#include "data/values/numbers.h"

namespace tensorkeep::data {
namespace {

// Unix time is told by its magnitude alone. A serial day or 20240304 needs a name that says so, but
// in a file without names a recent serial day will do.
bool IsTimeNumber(double number, NameHint hint) {
  constexpr double kSerialDayOf1970 = 25'569;
  constexpr double kSerialDayOf2010 = 40'179;
  constexpr double kSerialDayOf2040 = 51'136;
  if (IsRecentUnixTime(number)) return true;
  if (hint == NameHint::kUnnamed) return number >= kSerialDayOf2010 && number < kSerialDayOf2040;
  return hint == NameHint::kTime && number >= kSerialDayOf1970 && MayBeTime(number);
}

}  // namespace

void ColumnSurvey::Add(const Reading& reading, size_t label_class) {
  const bool all_flags = flags_ == cells_++;
  const bool is_hex = IsHexId(reading.cell, reading.kinds);
  if (reading.number) {
    AddNumber(*reading.number, is_hex, label_class);
    if (all_flags && (reading.number == 0 || reading.number == 1)) AddFlag(reading.number == 1, "");
  } else {
    AddWord(reading, is_hex);
    const std::optional<bool> flag = all_flags ? ParseFlagWord(reading.cell) : std::nullopt;
    if (flag) AddFlag(*flag, reading.cell);
  }
  if (may_show_list(reading)) lists_.AddSeparators(reading.cell);
  lists_.AddItems(reading.cell, given_role_ == ColumnRole::kList);
  if (words_ > 0 || may_have_ids() || given_role_ == ColumnRole::kCategorical) {
    sample_.Add(reading.cell);
  }
}

void ColumnSurvey::AddNumber(double number, bool is_hex, size_t label_class) {
  ++numbers_;
  hex_numbers_ += is_hex ? 1 : 0;
  if (!may_be(ColumnRole::kNumeric) || !IsUsable(number)) return;
  values_.Add(number);
  if (all_times_ && number != 0) {  // 0 may stand for never.
    all_times_ = IsTimeNumber(number, hint_);
    has_time_number_ = true;
  }
  numbering_.Add(number);
  if (ids_if_whole()) all_whole_ = all_whole_ && number == std::floor(number);
  if (hint_ != NameHint::kMaybeWeight) return;
  Range& range = by_class_[label_class];
  range = {range.count + 1, std::min(range.least, number), std::max(range.most, number)};
}

void ColumnSurvey::AddWord(const Reading& reading, bool is_hex) {
  const bool has_letter = (reading.kinds & (kHexLetterByte | kOtherLetterByte)) != 0;
  if (!has_letter && !reading.time && IsFormattedNumber(reading.cell)) {
    ++formatted_;
    return;
  }
  ++words_;
  hex_words_ += is_hex ? 1 : 0;
  times_ += reading.time ? 1 : 0;
  if (may_show_list(reading) && !reading.time && given_role_ == ColumnRole::kUndecided) {
    lists_.AddPhrase(reading.cell);
  }
}

void ColumnSurvey::AddFlag(bool flag, std::string_view cell) {
  ++flags_;
  has_flag_[flag ? 1 : 0] = true;
  has_flag_letter_ |= cell.size() == 1;
  if (!cell.empty()) values_.Add(flag ? 1 : 0);
}

// A column of nothing but F may yet have an M.
bool ColumnSurvey::is_flag() const {
  return cells_ > 0 && flags_ == cells_ && (!has_flag_letter_ || (has_flag_[0] && has_flag_[1]));
}

bool ColumnSurvey::is_numeric() const {
  // Hashes such as 05839127 and 4e210458 read as numbers, and may be a column's commonest.
  const bool hashes = hex_words_ > 0 && hex_words_ == words_ && hex_numbers_ == numbers_;
  return !hashes && numbers_ + formatted_ > words_;
}

ColumnRole ColumnSurvey::role() const {
  if (given_role_ != ColumnRole::kUndecided) return given_role_;
  if (cells_ == 0) return ColumnRole::kAwaited;
  if (lists_.is_list(cells_, is_numeric())) return ColumnRole::kList;
  if (is_named_categorical()) return ColumnRole::kCategorical;
  if (2 * times_ > cells_) return ColumnRole::kTime;
  if (is_flag()) return ColumnRole::kNumeric;
  if (!is_numeric() || (ids_if_whole() && all_whole_) || numbering_.is_of_ids())
    return ColumnRole::kCategorical;
  return all_times_ && has_time_number_ && numbers_ + times_ == cells_ ? ColumnRole::kTime
                                                                       : ColumnRole::kNumeric;
}

bool ColumnSurvey::may_be(ColumnRole role) const {
  constexpr uint64_t kEnoughWords = 64;
  if (given_role_ != ColumnRole::kUndecided) return role == given_role_;
  if (role == ColumnRole::kCategorical) return may_have_ids();  // Of those whose cells are numbers.
  if (is_named_categorical()) return false;
  return role != ColumnRole::kTime || words_ + formatted_ < (2 * times_) + kEnoughWords;
}

bool ColumnSurvey::TellsClassesApart() const {
  constexpr uint64_t kConvincing = 5;
  const auto& [one, other] = by_class_;
  return std::min(one.count, other.count) >= kConvincing &&
         (one.most < other.least || other.most < one.least);
}

absl::Status ColumnSurvey::Finish(const std::string& name, Column& column) const {
  column.role = role();
  const bool guessed = given_role_ == ColumnRole::kUndecided;
  if (column.role == ColumnRole::kNumeric) {
    if (guessed && TellsClassesApart()) {
      return BadInput(
          "column %s gives the label away, as a weight for each class does; pass --weight %s if it "
          "is one, or else --numeric %s or --ignore %s",
          name, name, name, name);
    }
    column.is_flag = guessed && is_flag();
    column.numeric = values_.Finish();
  } else if (column.role == ColumnRole::kCategorical) {
    column.is_flag = is_flag();
    column.has_only_numbers =
        cells_ > 0 && numbers_ + formatted_ == cells_ && !sample_.HasVersions();
    column.spelling = sample_.ChooseSpelling(hint_ == NameHint::kId);
    sample_.FindClosedSet(cells_, column);
  } else if (column.role == ColumnRole::kList) {
    return lists_.Finish(name, column);
  }
  return absl::OkStatus();
}

}  // namespace tensorkeep::data
