#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/data_options.h"
#include "data/dataset.h"
#include "data/encode/encoding.h"
#include "data/read/record_index.h"
#include "data/read/source.h"
#include "data/read/spool.h"
#include "tensorkeep/status.h"

// The one pass over the files that comes before a job.
namespace tensorkeep::data {

struct ScannedData {
  Encoding encoding;
  DataSource source;
  std::optional<Spool> spool;
  RecordIndex index;
  std::set<std::string> forms;  // The ways in which the files are saved, in words.
  std::vector<std::string> warnings;
  uint64_t fingerprint = 0;
};

// Both fill `index`, which is empty.
absl::StatusOr<ScannedData> ScanToLearn(const std::vector<std::string>& patterns,
                                        const DataOptions& options, RecordIndex index,
                                        const ScanProgress& progress);
absl::StatusOr<ScannedData> ScanToCheck(const std::vector<std::string>& patterns,
                                        const Encoding& encoding, Purpose purpose,
                                        RecordIndex index, const ScanProgress& progress);

}  // namespace tensorkeep::data
