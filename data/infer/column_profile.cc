#include "data/infer/column_profile.h"

#include <utility>

#include "base/text.h"
#include "data/values/lists.h"
#include "data/values/numbers.h"

namespace tensorkeep::data {

ColumnProfile::ColumnProfile(Column column, std::string name, NewCategories new_categories)
    : column_(std::move(column)), name_(std::move(name)), new_categories_(new_categories) {}

ColumnProfile::ColumnProfile(Column column, std::string name, size_t sample_capacity)
    : column_(std::move(column)),
      name_(std::move(name)),
      survey_(std::in_place, HintOf(column_.name), column_.role, sample_capacity) {}

Reading ColumnProfile::Read(std::string_view cell) {
  Reading reading{.cell = cell, .kinds = kDigitByte, .number = ParseDigits(cell), .digits = cell};
  if (reading.number) return reading;
  reading.kinds = KindsIn(cell);
  const bool has_digit = (reading.kinds & kDigitByte) != 0;
  if (has_digit && (reading.kinds & kOtherLetterByte) == 0) reading.number = ParseCellNumber(cell);
  if (reading.number) return reading;
  if (has_digit && may_be(ColumnRole::kTime)) reading.time = ParseTime(cell, DateOrder::kDayFirst);
  const bool has_letter = (reading.kinds & (kHexLetterByte | kOtherLetterByte)) != 0;
  // Digits of full width begin with this byte.
  if (reading.time || has_letter || !(has_digit || cell.starts_with('\xef'))) return reading;
  reading.digits = scratch_ = Undressed(cell).value_or("");
  reading.number = ParseCellNumber(reading.digits);
  return reading;
}

void ColumnProfile::Add(std::string_view cell, const Place& place, size_t label_class) {
  if (IsMissing(cell, column_.spelling)) return;
  ++cells_;
  if (may_be(ColumnRole::kCategorical)) CheckCategory(cell, place);
  if (column_.role == ColumnRole::kList && checks_closed_set()) {
    ForEachItem(cell, /*at_spaces=*/true,
                [&](std::string_view word) { CheckClosedSet(word, place); });
  }
  if (!survey_ && column_.role != ColumnRole::kNumeric && column_.role != ColumnRole::kTime) return;
  const Reading reading = Read(cell);
  if (may_be(ColumnRole::kNumeric)) CheckQuantity(reading, place);
  if (may_be(ColumnRole::kTime)) CheckTime(reading, place);
  if (survey_) survey_->Add(reading, label_class);
}

void ColumnProfile::CheckQuantity(const Reading& reading, const Place& place) {
  if (reading.number && IsUsable(*reading.number)) return marks_.Add(reading.digits, place);
  if (!numeric_fault_.ok()) return;
  const absl::Status status = QuantityIn(column_, reading.cell).status();
  if (!status.ok()) numeric_fault_ = Fault(place, std::string(status.message()), "numeric");
}

void ColumnProfile::CheckTime(const Reading& reading, const Place& place) {
  if (reading.time) return dates_.Add(*reading.time, reading.cell, place);
  if (!time_fault_.ok()) return;
  if (reading.number && MayBeTime(*reading.number)) {
    return dates_.Add(*reading.number, reading.cell, place);
  }
  time_fault_ = Fault(place, base::Quote(reading.cell) + " is not a date or a time", "times");
}

void ColumnProfile::CheckCategory(std::string_view cell, const Place& place) {
  if (column_.spelling == Spelling::kVersion1) return;
  ids_.Add(cell, place);
  CheckClosedSet(cell, place);
}

bool ColumnProfile::checks_closed_set() const {
  return new_categories_ != NewCategories::kAllow && !column_.closed_set.empty() &&
         !closed_set_.has_passed();
}

void ColumnProfile::CheckClosedSet(std::string_view cell, const Place& place) {
  if (!checks_closed_set()) return;
  const std::string_view category = CategoryIn(column_, cell, scratch_);
  if (new_categories_ == NewCategories::kLearn) return ExtendClosedSet(category, column_);
  closed_set_.Add(column_, category, cell, place);
}

absl::Status ColumnProfile::Fault(const Place& place, std::string_view problem,
                                  std::string_view usual) const {
  if (!survey_) {
    return BadInput("%s: %s, and column %s was %s in training; correct it or leave it empty",
                    place.ToString(), problem, name_, usual);
  }
  return BadInput(
      "%s: %s, and column %s is mostly %s; correct the cell or leave it empty, or pass "
      "--categorical %s, --multi-valued %s or --ignore %s",
      place.ToString(), problem, name_, usual, name_, name_, name_);
}

void ColumnProfile::AddEvidenceTo(FileEvidence& file) const {
  if (role() == ColumnRole::kNumeric) file.marks.Merge(marks_);
  if (role() == ColumnRole::kTime) file.dates.Merge(dates_);
}

absl::Status ColumnProfile::EndFile(const FileEvidence& file, std::string_view separator) {
  numeric_fault_.Update(std::exchange(marks_, {}).Check(file.marks, separator));
  categorical_fault_.Update(std::exchange(ids_, {}).Check(name_));
  categorical_fault_.Update(std::exchange(closed_set_, {}).Check(column_, name_));
  dates_ = {};
  return FaultOf(column_);
}

absl::Status ColumnProfile::FaultOf(const Column& column) const {
  if (column.role == ColumnRole::kCategorical) return categorical_fault_;
  if (column.role == ColumnRole::kList && !survey_) return categorical_fault_;
  if (column.role == ColumnRole::kTime) return time_fault_;
  // Until a survey has ended, the words of a flag are taken for faults.
  const bool has_flag_words = survey_ && column.is_flag;
  return column.role == ColumnRole::kNumeric && !has_flag_words ? numeric_fault_ : absl::OkStatus();
}

absl::StatusOr<Column> ColumnProfile::Finish() {
  if (survey_) TK_RETURN_IF_ERROR(survey_->Finish(name_, column_));
  TK_RETURN_IF_ERROR(FaultOf(column_));
  return column_;
}

}  // namespace tensorkeep::data
