#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "data/infer/categories.h"
#include "data/infer/list_survey.h"
#include "data/infer/names.h"
#include "data/infer/numbers.h"
#include "data/infer/schema.h"
#include "data/values/times.h"

namespace tensorkeep::data {

// A cell that is not missing, with what it reads as.
struct Reading {
  std::string_view cell;
  unsigned kinds = 0;  // Of its bytes.
  std::optional<double> number;
  std::string_view digits;   // The number's plain text.
  std::optional<Time> time;  // From text.
};

// Learns what a column of the training data holds, and how to encode that.
class ColumnSurvey {
 public:
  // `role` is the one that the user has given, or kUndecided.
  ColumnSurvey(NameHint hint, ColumnRole role, size_t sample_capacity)
      : hint_(hint),
        given_role_(role),
        sample_(sample_capacity),
        lists_(hint, sample_capacity),
        numbering_(hint == NameHint::kUnnamed ? 1024 * sample_capacity : 0) {}

  // `label_class` is 0 or 1.
  void Add(const Reading& reading, size_t label_class);

  // By the cells so far. kAwaited if there were none.
  ColumnRole role() const;
  bool may_be(ColumnRole role) const;

  // Sets the column's role and coding. Refuses one that would be misused, calling it `name`.
  absl::Status Finish(const std::string& name, Column& column) const;

 private:
  struct Range {
    uint64_t count = 0;
    double least = std::numeric_limits<double>::infinity();
    double most = -std::numeric_limits<double>::infinity();
  };

  void AddNumber(double number, bool is_hex, size_t label_class);
  void AddWord(const Reading& reading, bool is_hex);
  void AddFlag(bool flag, std::string_view cell);
  bool may_show_list(const Reading& reading) const {
    return cells_ <= ListSurvey::kFirstCells && (reading.kinds & kListByte) != 0;
  }
  bool is_flag() const;
  bool is_numeric() const;
  bool is_named_categorical() const { return hint_ == NameHint::kId || hint_ == NameHint::kEntity; }
  bool ids_if_whole() const { return hint_ == NameHint::kMaybeId || hint_ == NameHint::kMaybeList; }
  bool may_have_ids() const { return is_named_categorical() || ids_if_whole(); }
  bool TellsClassesApart() const;

  const NameHint hint_;
  const ColumnRole given_role_;

  uint64_t cells_ = 0;
  uint64_t numbers_ = 0;
  uint64_t formatted_ = 0;  // Numbers such as $5.
  uint64_t words_ = 0;      // All else.
  uint64_t hex_numbers_ = 0;
  uint64_t hex_words_ = 0;
  uint64_t times_ = 0;
  uint64_t flags_ = 0;
  std::array<bool, 2> has_flag_{};
  bool has_flag_letter_ = false;
  bool all_whole_ = true;
  bool all_times_ = true;  // Of the numbers.
  bool has_time_number_ = false;
  std::array<Range, 2> by_class_;
  NumericProfile values_;
  CategorySample sample_;
  ListSurvey lists_;
  Numbering numbering_;
};

}  // namespace tensorkeep::data
