#pragma once

#include <string>
#include <string_view>

#include "data/read/bad_input.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Watches the points and commas in one file's numbers. Both are read as decimal marks, which is
// right unless one of them groups thousands; Check() refuses a column in which it might.
class DecimalMarks {
 public:
  void Add(std::string_view number, const Place& place);

  // Takes on what another column proves about the file.
  void Merge(const DecimalMarks& column);

  // `file` has merged all of the file's numeric columns.
  absl::Status Check(const DecimalMarks& file, char separator) const;

 private:
  struct Mark {
    bool seen() const { return !example.empty(); }

    std::string example;
    std::string place;
    bool surely_decimal = false;  // Unlike 1,234, some number could not be a grouped one.
  };

  Mark point_;
  Mark comma_;
  bool has_whole_numbers_ = false;
};

}  // namespace tensorkeep::data
