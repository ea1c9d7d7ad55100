#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/data_options.h"
#include "data/infer/profile.h"
#include "data/infer/schema.h"
#include "data/read/record_index.h"
#include "data/read/source.h"
#include "data/text/spool.h"
#include "tensorkeep/status.h"

// The one pass over the files that comes before a job.
namespace tensorkeep::data {

struct ScannedData {
  Schema schema;
  DataSource source;
  std::optional<Spool> spool;
  RecordIndex index;
  std::set<std::string> forms;  // The ways in which the files are saved, in words.
  uint64_t fingerprint = 0;
};

// Checks every record, learns the schema, and fills the empty `index`.
absl::StatusOr<ScannedData> ScanToLearn(const std::vector<std::string>& patterns,
                                        const DataOptions& options, RecordIndex index,
                                        const ScanOptions& scan);

// Checks that every record fits `schema`, extends that if the `goal` says so, and fills the empty
// `index`.
absl::StatusOr<ScannedData> ScanToCheck(const std::vector<std::string>& patterns,
                                        const Schema& schema, ProfileGoal goal, Purpose purpose,
                                        RecordIndex index, const ScanOptions& scan);

}  // namespace tensorkeep::data
