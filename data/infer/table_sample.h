#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/infer/file_head.h"

namespace tensorkeep::data {

// The first rows of a file, split at a candidate separator.
class TableSample {
 public:
  struct Row {
    std::string text;
    std::vector<std::string> cells;  // None if its quotes make no sense with this separator.
    FilePosition position;
  };

  // `rest` is where the next row starts, or the end of the file.
  TableSample(std::vector<Row> rows, FilePosition rest, std::string_view separator);

  const std::string& separator() const { return separator_; }
  size_t width() const { return width_; }  // The rows' commonest.
  std::vector<const Row*> RowsOfItsWidth() const;

  // Tells titles, header and records apart. What might be a damaged record is taken for a record,
  // so that the scan reports it.
  FileHead FindHead(const HeadHints& hints) const;

 private:
  // The cells of a row that stand out from the rows below as names do, and those that blend in.
  struct Votes {
    size_t header = 0;
    size_t record = 0;
    bool names_label = false;
  };

  void NameRowNamesColumn();
  Votes Vote(size_t row, std::string_view label_name) const;
  size_t UsedWidth(size_t first_row) const;
  std::optional<size_t> FindLabelBelowTitles(std::string_view label_name) const;
  std::optional<size_t> FindHeader(const HeadHints& hints) const;
  bool IsTitle(size_t row, Purpose purpose) const;
  bool IsCriteo(size_t first_row) const;

  std::vector<Row> rows_;
  FilePosition rest_;
  std::string separator_;
  size_t width_ = 0;
};

}  // namespace tensorkeep::data
