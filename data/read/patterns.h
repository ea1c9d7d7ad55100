#pragma once

#include <string>
#include <vector>

#include "data/read/bucket_files.h"
#include "tensorkeep/status.h"

namespace tensorkeep::data {

// Where a job that is given no directory makes one. Only a pattern that names it finds it.
inline constexpr const char* kJobsFolder = "tensorkeep-jobs";

// What Hadoop and Spark leave beside their output: _SUCCESS, .part-0.crc and the like.
bool IsBookkeeping(const std::string& name);

// The files that paths, globs, folders and s3:// addresses stand for: in the patterns' order,
// sorted within each, and each once. A folder's bookkeeping is left out. `progress` counts the
// objects of a bucket's list.
absl::StatusOr<std::vector<ListedFile>> ExpandPatterns(
    const std::vector<std::string>& patterns,
    BucketFiles::Progress progress = [](uint64_t) { return absl::OkStatus(); });

// The same, of folders that others are writing to. There may be no files, and what cannot be looked
// at is left out.
absl::StatusOr<std::vector<ListedFile>> ListPresentFiles(const std::vector<std::string>& patterns,
                                                         BucketFiles& buckets,
                                                         BucketFiles::Progress progress);

}  // namespace tensorkeep::data
