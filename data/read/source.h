#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/read/format.h"
#include "data/read/input_file.h"
#include "data/text/spool.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// One scanned file that has records.
struct SourceFile {
  uint64_t text_size() const { return unpacked ? unpacked->size : attributes.size; }

  std::string path;
  FileAttributes attributes;
  Dialect dialect;
  std::optional<FileExtent> unpacked;  // Its text in the spool, unless it is UTF-8 text itself.
};

// What a worker must know of the scanned files.
struct DataSource {
  std::string Serialize() const;  // Versioned JSON.
  static absl::StatusOr<DataSource> Parse(std::string_view text);

  std::vector<SourceFile> files;
  std::optional<SpoolAddress> spool;  // Where the scan has unpacked files.
  std::string charset;                // As in ReadOptions.
  double mean_weight = 1;             // Of the records that have one.
};

}  // namespace tensorkeep::data
