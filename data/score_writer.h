#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/file_system.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Writes a score a line, in input order. Scores that come early wait in memory, at four bytes each.
// Unless Finish succeeds, a file that was at the path stays as it was. For one thread at a time.
class ScoreWriter {
 public:
  // Expects `records` scores. The `path` "-" is stdout. A file is written under a temporary name,
  // and a pipe or a device directly. A path that cannot be written is INVALID_ARGUMENT.
  static absl::StatusOr<std::unique_ptr<ScoreWriter>> Open(const std::string& path,
                                                           uint64_t records);

  // Takes the scores of consecutive records, numbered from 0. A run that was added before is
  // ignored. After a write fails (RESOURCE_EXHAUSTED for a full disk), every call repeats that.
  absl::Status Add(uint64_t first_record, std::span<const float> scores);

  // Syncs the file and gives it its name. FAILED_PRECONDITION if scores are missing.
  absl::Status Finish();

 private:
  ScoreWriter(std::string path, uint64_t records);

  absl::Status OpenOutput();
  absl::Status Write(std::span<const float> scores);
  absl::Status WriteError(const absl::Status& cause) const;

  std::string path_;
  std::unique_ptr<base::DraftFile> draft_;  // Null unless the output is a regular file.
  base::UniqueDescriptor direct_;           // For any other output.
  const uint64_t records_;
  uint64_t written_ = 0;
  std::map<uint64_t, std::vector<float>> waiting_;  // By first record.
  absl::Status status_;
};

}  // namespace tensorkeep::data
