#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/read/format.h"
#include "data/read/input_file.h"
#include "data/read/spool.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

struct SourceFile {
  uint64_t text_size() const { return unpacked ? unpacked->size : stamp.size; }

  std::string path;
  FileStamp stamp;
  Dialect dialect;
  std::optional<FileExtent> unpacked;  // A gzip file's text, in the spool.
};

// What a worker must know of the scanned files.
struct DataSource {
  std::string Serialize() const;  // Versioned JSON.
  static absl::StatusOr<DataSource> Parse(std::string_view text);

  std::vector<SourceFile> files;      // Those that have records.
  std::optional<SpoolAddress> spool;  // The scan's.
};

}  // namespace tensorkeep::data
