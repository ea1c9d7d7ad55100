#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/read/format.h"
#include "data/read/input_file.h"
#include "data/read/record_reader.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// What the first rows of a file show about it.
struct FileHead {
  std::string Describe() const;

  // Whether a later row repeats the header, as where files were joined.
  bool IsHeader(std::string_view record) const;

  Format format = Format::kLibsvm;
  FilePosition first_record;
  uint32_t title_lines = 0;

  // Tables.
  std::string separator;
  bool is_parquet = false;  // Its text has a header and records, and nothing else.
  uint32_t width = 0;
  bool has_header = false;
  bool is_criteo = false;
  std::string header_line;         // Empty if there is none, or if a record could be spelt like it.
  std::vector<std::string> names;  // One a column; empty where it has none.
  std::vector<std::vector<std::string>> records;  // The first few that have `width` cells or more.
};

// What the caller knows already.
struct HeadHints {
  std::string label_name;        // A row that has it is probably the header.
  std::optional<Format> format;  // For a file whose first records have no features.
  Purpose purpose = Purpose::kLabelled;
  // For scoring, as the header may lack the label. Empty if the training data had no header.
  std::vector<std::string> feature_names;
  std::string separator;  // Empty if it is not known.
  bool is_parquet = false;
};

// Finds the format, the separator, titles and the header. Nothing if the file has no records.
absl::StatusOr<std::optional<FileHead>> ReadHead(const FileView& file, const HeadHints& hints);

}  // namespace tensorkeep::data
