#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "data/infer/categories.h"
#include "data/infer/notation.h"
#include "data/infer/numbers.h"
#include "data/infer/schema.h"
#include "data/infer/survey.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Sees the cells of one feature column, and refuses what an encoder would refuse or misread. While
// a survey has yet to tell the column's role, it keeps the first fault for each role.
class ColumnProfile {
 public:
  // What becomes of a closed set.
  enum class NewCategories : uint8_t { kAllow, kRefuseIfAll, kLearn };

  // What a file's columns prove about each other.
  struct FileEvidence {
    DecimalMarks marks;
    DateOrders dates;
  };

  // For a column whose coding is known. Messages call it `name`.
  ColumnProfile(Column column, std::string name, NewCategories new_categories);
  // For one whose coding, and perhaps role, is to be learnt.
  ColumnProfile(Column column, std::string name, size_t sample_capacity);

  void Add(std::string_view cell, const Place& place, size_t label_class);

  void AddEvidenceTo(FileEvidence& file) const;
  // An error if the column's role is certain, and the file does not fit it.
  absl::Status EndFile(const FileEvidence& file, std::string_view separator);

  absl::StatusOr<Column> Finish();
  uint64_t cells() const { return cells_; }  // That were not missing.

 private:
  ColumnRole role() const { return survey_ ? survey_->role() : column_.role; }
  bool may_be(ColumnRole role) const {
    return survey_ ? survey_->may_be(role) : role == column_.role;
  }
  Reading Read(std::string_view cell);  // Valid until `scratch_` changes.
  void CheckQuantity(const Reading& reading, const Place& place);
  void CheckTime(const Reading& reading, const Place& place);
  void CheckCategory(std::string_view cell, const Place& place);
  bool checks_closed_set() const;
  void CheckClosedSet(std::string_view cell, const Place& place);
  absl::Status Fault(const Place& place, std::string_view problem, std::string_view usual) const;
  absl::Status FaultOf(const Column& column) const;

  Column column_;
  std::string name_;
  NewCategories new_categories_ = NewCategories::kAllow;
  std::optional<ColumnSurvey> survey_;
  uint64_t cells_ = 0;
  std::string scratch_;

  absl::Status numeric_fault_;
  absl::Status time_fault_;
  absl::Status categorical_fault_;

  // Of the present file.
  DecimalMarks marks_;
  DateOrders dates_;
  IdNotation ids_;
  ClosedSetCheck closed_set_;
};

}  // namespace tensorkeep::data
